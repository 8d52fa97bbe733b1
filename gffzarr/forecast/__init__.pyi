from .assessing import assess as assess
from .forecasting import dry_run as dry_run
from .forecasting import forecast as forecast
from .result import Forecast as Forecast

from .forecasting import Forecast as Forecast
from .forecasting import dry_run as dry_run
from .forecasting import forecast as forecast

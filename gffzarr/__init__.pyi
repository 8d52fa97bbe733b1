from . import build as build
from . import curate as curate
from . import forecast as forecast
from . import ingest as ingest
from . import labels as labels
from . import models as models
from . import plot as plot
from . import scoring as scoring
from . import stream as stream
from . import training as training
from .api import Store as Store
from .api import open as open
from .benchmarking import benchmark as benchmark
from .errors import GffError as GffError
from .forecast import assess as assess
from .ingest import verify as verify
from .prediction import predict as predict
from .schema import SampleSpec as SampleSpec
from .scoring import compare as compare
from .scoring import evaluate as evaluate
from .sources import read_forcing as read_forcing
from .store import copy as copy
from .store import export as export
from .stream import loader as loader
from .stream.dataset import dataset as dataset
from .training import train as train

__version__: str

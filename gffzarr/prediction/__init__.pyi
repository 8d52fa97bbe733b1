from .ensembles import TilePrediction as TilePrediction
from .ensembles import ensemble as ensemble
from .members import Member as Member
from .members import with_weather as with_weather
from .predicting import predict as predict

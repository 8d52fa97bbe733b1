from .logistic import Logistic as Logistic
from .normalise import Normalise as Normalise
from .platform import Baseline as Baseline
from .registry import BACKBONES as BACKBONES
from .registry import NAMES as NAMES
from .registry import build as build
from .registry import resolve_sizes as resolve_sizes

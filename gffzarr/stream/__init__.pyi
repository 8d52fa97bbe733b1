from .devices import choose_device as choose_device
from .loading import Loader as Loader
from .loading import loader as loader
from .patches import Patches as Patches
from .prefetch import prefetched as prefetched
from .samples import Batch as Batch
from .samples import SampleReader as SampleReader

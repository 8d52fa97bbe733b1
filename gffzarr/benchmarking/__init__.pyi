from .running import benchmark as benchmark
from .tables import markdown as markdown

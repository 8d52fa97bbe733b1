from .fine import FineFile as FineFile
from .release import ingest as ingest
from .report import IngestFailed as IngestFailed
from .report import IngestReport as IngestReport
from .verifying import verify as verify

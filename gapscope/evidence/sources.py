"""Everything that is known of a run besides its log."""

from dataclasses import dataclass, field

from gapscope.evidence.config import Config
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.profile import DeviceProfile
from gapscope.evidence.samples.sampling import Sampling
from gapscope.evidence.traces.activity import Activity


@dataclass(frozen=True)
class Evidence:
    activity: Activity | None = None
    profile: DeviceProfile | None = None
    facts: HostFacts | None = None
    samples: Sampling = field(default_factory=Sampling)
    config: Config | None = None

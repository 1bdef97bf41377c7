"""Everything that is known of a run besides its log."""

from dataclasses import dataclass

from gapscope.evidence.activity import Activity
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.profile import DeviceProfile


@dataclass(frozen=True)
class Evidence:
    activity: Activity | None = None
    profile: DeviceProfile | None = None
    facts: HostFacts | None = None

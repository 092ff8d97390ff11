"""Not a job backend. EasyBuild imports every module here while it defines its options: the only seam early enough."""

from easybuild.framework_patches import activate

activate()

"""Real clusters and real SSH hosts on one machine, in network namespaces with no route out."""


class LabError(Exception):
    """The lab could not do what was asked of it."""


class LabUnavailable(LabError):
    """This machine cannot run the lab at all."""

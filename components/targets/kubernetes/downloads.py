"""What a stack would download on this machine for an empty cluster."""

from ...offline import Needs
from .site import Site
from .upstream import releases


def of(site: Site) -> Needs:
    trainer, operator, volcano = site.target.wanted_trainer, site.target.operator, site.target.volcano
    products = [(trainer, releases.TRAINER), (trainer, releases.RUNTIMES)]
    wanted = [
        known[settings.version]
        for settings, known in (*products, (operator, releases.OPERATOR), (volcano, releases.VOLCANO))
        if settings and settings.install is not False
    ]
    return Needs(programs=["kubectl"], manifests={each.file_name: site.manifests.content(each) for each in wanted})

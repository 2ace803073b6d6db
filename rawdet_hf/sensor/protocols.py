"""What `published` does differently from `calibrated`, as data.

`published` repeats the dataset authors' code, faults included, so that results compare with their papers.
"""

from dataclasses import dataclass, replace

from rawdet_hf.utils.errors import unknown_name


@dataclass(frozen=True)
class Protocol:
    name: str

    # Reading
    keeps_margins: bool = False  # the masked photosites around the visible area stay in the frame
    ignores_levels: bool = False  # black is 0 and white is 2^N − 1, whatever the file says
    ignores_orientation: bool = False  # the frame is turned only where the caller gives an orientation
    assumes_rggb: bool = False  # the frame is split as RGGB after any turn, whatever its filter
    keeps_copies: bool = False  # an enlarged frame reaches the detector as a staircase of copied pixels
    skips_photosites: bool = False  # the default readout is `skip`
    zurich_order: str = "RGGB"  # RAWDet-7's Zurich frames are split by this order

    # Labels
    ignores_border: bool = False  # boxes drawn on the JPEG count as pixels of the larger mosaic, unmoved and uncut
    excludes_threshold: bool = False  # where subsets are combined, a box that scores exactly the threshold is dropped
    drops_empty_frames: bool = False  # frames of combined subsets, and test tiles, are left out if they have no box
    omitted_classes: tuple[str, ...] = ()  # neither trained nor scored
    overlooks_ignore_field: bool = False  # a box marked `ignore` is scored like any other
    truncates_tile_boxes: bool = False  # to whole pixels, short of the tile's last row and column

    # Scoring
    counts_single_tags_twice: bool = False  # in a condition's AP, a frame with only that tag is listed twice


CALIBRATED = Protocol("calibrated")
_BOTH = Protocol("published", ignores_levels=True, ignores_orientation=True, assumes_rggb=True, drops_empty_frames=True)
PUBLISHED = replace(
    _BOTH,
    keeps_margins=True,
    keeps_copies=True,
    skips_photosites=True,
    zurich_order="RGBG",
    ignores_border=True,
    excludes_threshold=True,
)
PUBLISHED_AODRAW = replace(
    _BOTH,
    omitted_classes=("cans",),
    overlooks_ignore_field=True,
    truncates_tile_boxes=True,
    counts_single_tags_twice=True,
)
PROTOCOLS = {protocol.name: protocol for protocol in (CALIBRATED, PUBLISHED)}


def get_protocol(protocol: str | Protocol, dataset: str | None = None) -> Protocol:
    """The rules behind a name. The two datasets' authors differ, and RAWDet-7's stand for all other data."""
    if isinstance(protocol, Protocol):
        return protocol
    if protocol not in PROTOCOLS:
        raise unknown_name("protocol", protocol, PROTOCOLS)
    return PUBLISHED_AODRAW if (protocol, dataset) == ("published", "aodraw") else PROTOCOLS[protocol]

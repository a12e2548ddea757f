"""The public whitening that a scenario asks for."""

from fedcss.core.errors import DamagedFileError, InputError
from fedcss.core.payloads import Arrays, prefixed
from fedcss.data.view import View
from fedcss.method.statistics.base import WHITENING
from fedcss.models.features import features_of, identity
from fedcss.scenario.settings import Settings
from fedcss.stats.whitening import fit_whitening
from fedcss.store.arrays import load_arrays


def public_whitening(public: View, settings: Settings) -> Arrays:
    """The scenario's whitening: read from its file, or fitted on the public images."""
    if not (whitening := settings.model.whitening):
        return {}
    if not whitening.file:
        if len(public) <= whitening.components:
            cause = (
                f"{whitening.components} need more public images than the {len(public)} there are"
            )
            raise InputError(f"model.whitening.components: {cause}")
        return prefixed(
            WHITENING, fit_whitening(features_of(public, settings), whitening.components)
        )
    try:
        arrays = load_arrays(whitening.file)
    except DamagedFileError as error:
        raise InputError(f"model.whitening.file: {error}") from None
    if arrays.keys() != {"mean", "matrix", stamp(public, settings)}:
        raise InputError(
            f"{whitening.file}: not a whitening for this backbone, layers and image size"
        )
    return prefixed(WHITENING, {name: arrays[name] for name in ("mean", "matrix")})


def stamp(view: View, settings: Settings) -> str:
    """The name of an empty array by which a whitening's file says what it was fitted to."""
    return "embeddings" if view.source.embedded else f"extractor-{identity(settings)}"

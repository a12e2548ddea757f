"""What the three algorithms of `gmm` share: their scenario keys, and Bayes' rule."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, PositiveFloat

from fedcss import learning
from fedcss.core.payloads import Arrays
from fedcss.method.classification.base import FeatureClassifier

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.stats.mixtures import Mixtures


class BayesClassifier(FeatureClassifier):
    """A classifier that takes the features as independent, and fits a mixture to each."""

    components: Annotated[int, Field(ge=1, le=16)] = 2
    """The number of Gaussians in the mixture of each feature and class."""
    variance_floor: PositiveFloat = 0.002
    """This number, divided by the number of features, is added to every variance."""
    priors: Literal["counts", "uniform"] = "counts"
    """A class's prior probability follows its number of images, or is the same for all classes."""
    learn_weights: bool = False
    """Set this to fit and send the weights of the components, which are otherwise equal."""
    em_rounds: Annotated[int, Field(ge=0, le=100)] = 0
    """The number of iterations of EM across the sites. With 0, each site's own fit is pooled."""

    def log_posterior(self, features: "Tensor", mixtures: "Mixtures", summary: Arrays) -> "Tensor":
        """Return each image's log probability of one class, up to a term that all classes share."""
        prior = summary["counts"].sum().double().log() if self.priors == "counts" else 0
        return learning.log_likelihood(features, mixtures) + prior

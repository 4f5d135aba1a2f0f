from .evaluate.captioning.captioner import Captioner as Captioner
from .evaluate.compare.comparison import compare_runs as compare_runs
from .evaluate.evaluate_run import evaluate_run as evaluate_run
from .evaluate.export.folder import export_run as export_run
from .evaluate.scores.metrics import Metric as Metric
from .evaluate.scores.predictions import score_captions as score_captions
from .extract.arrays import write_cache as write_cache
from .extract.extraction import extract_features as extract_features
from .shared.messages import SatError as SatError
from .shared.model.contract import Decoder as Decoder
from .shared.model.contract import ParallelDecoder as ParallelDecoder
from .shared.model.contract import Step as Step
from .shared.model.layers import AdditiveAttention as AdditiveAttention
from .shared.model.layers import GRUCell as GRUCell
from .shared.model.layers import LSTMCell as LSTMCell
from .shared.model.layers import RecurrentLinear as RecurrentLinear
from .shared.model.layers import masked_mean as masked_mean
from .shared.model.lstm import LSTMDecoder as LSTMDecoder
from .shared.model.search.decoding import Caption as Caption
from .shared.model.transformer import TransformerDecoder as TransformerDecoder
from .shared.settings import Settings as Settings
from .shared.text.tokenizer import Tokenizer as Tokenizer
from .train.dataset import FeatureDataset as FeatureDataset
from .train.training import train_decoder as train_decoder
from .train.training import train_recipe as train_recipe

__version__: str

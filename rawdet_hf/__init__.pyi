from .cli.main import run_command as run_command
from .data.build.builder import RawDatasetBuilder as RawDatasetBuilder
from .data.build.prepare import prepare as prepare, simulate as simulate
from .data.dataset import open_dataset as open_dataset
from .data.options import PrepareOptions as PrepareOptions, SimulateOptions as SimulateOptions
from .data.storage.rows import decode_row as decode_row
from .frontends.quantizer import Quantizer as Quantizer
from .frontends.settings import QuantizerSettings as QuantizerSettings
from .inference.detect import detect as detect
from .models.backbones.model import RawBackboneForImageClassification as RawBackboneForImageClassification
from .models.frozen.detector import FrozenDetector as FrozenDetector
from .models.layers.folding import folded_weights as folded_weights
from .models.processing import RawDetImageProcessor as RawDetImageProcessor
from .reports.comparison import compare as compare
from .sensor.frame import RawFrame as RawFrame
from .sensor.reading import read_raw as read_raw
from .tools.annotate.run import annotate as annotate
from .tools.demo import demo as demo
from .tools.describe.run import describe as describe
from .tools.evaluate import evaluate as evaluate
from .tools.export.run import export as export
from .tools.mmdet.run import import_checkpoint as import_checkpoint
from .tools.push.run import push as push
from .tools.stats.run import stats as stats
from .tools.sweep.run import sweep as sweep
from .training.detection.train import train as train
from .training.pretraining.train import pretrain as pretrain
from .training.recipes import recipes as recipes
from .utils.errors import IncompleteError as IncompleteError, RawDetError as RawDetError
from .utils.memory import keep_freed_memory as keep_freed_memory

__version__: str

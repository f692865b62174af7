"""The enums of Arm NN's format, as of release 23.08."""

from enum import IntEnum


class ActivationFunction(IntEnum):
    SIGMOID = 0
    TANH = 1
    LINEAR = 2
    RELU = 3
    BOUNDED_RELU = 4
    SOFT_RELU = 5
    LEAKY_RELU = 6
    ABS = 7
    SQRT = 8
    SQUARE = 9
    ELU = 10
    HARD_SWISH = 11
    GELU = 12


class ArgMinMaxFunction(IntEnum):
    MIN = 0
    MAX = 1


class DataType(IntEnum):
    FLOAT16 = 0
    FLOAT32 = 1
    QUANTISED_ASYMM8 = 2
    SIGNED32 = 3
    BOOLEAN = 4
    QUANTISED_SYMM16 = 5
    QASYMM_U8 = 6
    QSYMM_S16 = 7
    QASYMM_S8 = 8
    QSYMM_S8 = 9
    SIGNED64 = 10


class DataLayout(IntEnum):
    NHWC = 0
    NCHW = 1
    NDHWC = 2
    NCDHW = 3


class ReduceOperation(IntEnum):
    SUM = 0
    MAX = 1
    MEAN = 2
    MIN = 3
    PROD = 4


class ResizeMethod(IntEnum):
    NEAREST_NEIGHBOR = 0
    BILINEAR = 1


class ComparisonOperation(IntEnum):
    EQUAL = 0
    GREATER = 1
    GREATER_OR_EQUAL = 2
    LESS = 3
    LESS_OR_EQUAL = 4
    NOT_EQUAL = 5


class BinaryOperation(IntEnum):
    ADD = 0
    DIV = 1
    MAXIMUM = 2
    MINIMUM = 3
    MUL = 4
    SUB = 5
    SQ_DIFF = 6
    POWER = 7


class UnaryOperation(IntEnum):
    ABS = 0
    RSQRT = 1
    SQRT = 2
    EXP = 3
    NEG = 4
    LOGICAL_NOT = 5
    LOG = 6
    SIN = 7
    CEIL = 8


class LogicalBinaryOperation(IntEnum):
    LOGICAL_AND = 0
    LOGICAL_OR = 1


class PoolingAlgorithm(IntEnum):
    MAX = 0
    AVERAGE = 1
    L2 = 2


class OutputShapeRounding(IntEnum):
    FLOOR = 0
    CEILING = 1


class PaddingMethod(IntEnum):
    IGNORE_VALUE = 0
    EXCLUDE = 1


class NormalizationAlgorithmChannel(IntEnum):
    ACROSS = 0
    WITHIN = 1


class NormalizationAlgorithmMethod(IntEnum):
    LOCAL_BRIGHTNESS = 0
    LOCAL_CONTRAST = 1


class PaddingMode(IntEnum):
    CONSTANT = 0
    REFLECT = 1
    SYMMETRIC = 2


class LayerType(IntEnum):
    """Named as the layers' tables are."""

    Addition = 0
    Input = 1
    Multiplication = 2
    Output = 3
    Pooling2d = 4
    Reshape = 5
    Softmax = 6
    Convolution2d = 7
    DepthwiseConvolution2d = 8
    Activation = 9
    Permute = 10
    FullyConnected = 11
    Constant = 12
    SpaceToBatchNd = 13
    BatchToSpaceNd = 14
    Division = 15
    Minimum = 16
    Equal = 17
    Maximum = 18
    Normalization = 19
    Pad = 20
    Rsqrt = 21
    Floor = 22
    BatchNormalization = 23
    Greater = 24
    ResizeBilinear = 25
    Subtraction = 26
    StridedSlice = 27
    Gather = 28
    Mean = 29
    Merger = 30
    L2Normalization = 31
    Splitter = 32
    DetectionPostProcess = 33
    Lstm = 34
    Quantize = 35
    Dequantize = 36
    Merge = 37
    Switch = 38
    Concat = 39
    SpaceToDepth = 40
    Prelu = 41
    TransposeConvolution2d = 42
    Resize = 43
    Stack = 44
    QuantizedLstm = 45
    Abs = 46
    ArgMinMax = 47
    Slice = 48
    DepthToSpace = 49
    InstanceNormalization = 50
    LogSoftmax = 51
    Comparison = 52
    StandIn = 53
    ElementwiseUnary = 54
    Transpose = 55
    QLstm = 56
    Fill = 57
    Rank = 58
    LogicalBinary = 59
    Reduce = 60
    Cast = 61
    Shape = 62
    UnidirectionalSequenceLstm = 63
    ChannelShuffle = 64
    Convolution3d = 65
    Pooling3d = 66
    GatherNd = 67
    BatchMatMul = 68
    ElementwiseBinary = 69
    ReverseV2 = 70
    Tile = 71

"""The attributes of Arm NN's layers. Layouts, strides and factors often default to what nobody means."""

from armconv.serializer.armnn import enums
from armconv.serializer.armnn.slots import F32, I32, U32
from armconv.serializer.tables import Foreign


class UintVector(Foreign):
    data: tuple[U32, ...] = ()


class OriginsDescriptor(Foreign):
    concat_axis: U32 = 0
    num_views: U32 = 0
    num_dimensions: U32 = 0
    view_origins: tuple[UintVector, ...] = ()


class ActivationDescriptor(Foreign):
    activation_function: enums.ActivationFunction = enums.ActivationFunction.SIGMOID
    a: F32 = 0.0
    b: F32 = 0.0


class BatchToSpaceNdDescriptor(Foreign):
    block_shape: tuple[U32, ...] = ()
    crops: tuple[U32, ...] = ()
    data_layout: enums.DataLayout = enums.DataLayout.NHWC


class BatchNormalizationDescriptor(Foreign):
    eps: F32 = 0.0
    data_layout: enums.DataLayout = enums.DataLayout.NHWC


class _Sliding(Foreign):
    """The first slots of both 2-D convolutions."""

    pad_left: U32 = 0
    pad_right: U32 = 0
    pad_top: U32 = 0
    pad_bottom: U32 = 0
    stride_x: U32 = 0
    stride_y: U32 = 0


class Convolution2dDescriptor(_Sliding):
    dilation_x: U32 = 1
    dilation_y: U32 = 1
    bias_enabled: bool = False
    data_layout: enums.DataLayout = enums.DataLayout.NCHW


class FullyConnectedDescriptor(Foreign):
    bias_enabled: bool = False
    transpose_weights_matrix: bool = False
    constant_weights: bool = True


class PermuteDescriptor(Foreign):
    dim_mappings: tuple[U32, ...] = ()


class _Pooling(Foreign):
    """The first slots of both poolings."""

    pool_type: enums.PoolingAlgorithm = enums.PoolingAlgorithm.MAX
    pad_left: U32 = 0
    pad_right: U32 = 0
    pad_top: U32 = 0
    pad_bottom: U32 = 0


class Pooling2dDescriptor(_Pooling):
    pool_width: U32 = 0
    pool_height: U32 = 0
    stride_x: U32 = 0
    stride_y: U32 = 0
    output_shape_rounding: enums.OutputShapeRounding = enums.OutputShapeRounding.FLOOR
    padding_method: enums.PaddingMethod = enums.PaddingMethod.IGNORE_VALUE
    data_layout: enums.DataLayout = enums.DataLayout.NHWC


class ReshapeDescriptor(Foreign):
    target_shape: tuple[U32, ...] = ()


class SoftmaxDescriptor(Foreign):
    beta: F32 = 0.0
    axis: I32 = -1


class SpaceToBatchNdDescriptor(Foreign):
    block_shape: tuple[U32, ...] = ()
    pad_list: tuple[U32, ...] = ()
    data_layout: enums.DataLayout = enums.DataLayout.NHWC


class NormalizationDescriptor(Foreign):
    norm_channel_type: enums.NormalizationAlgorithmChannel = enums.NormalizationAlgorithmChannel.ACROSS
    norm_method_type: enums.NormalizationAlgorithmMethod = enums.NormalizationAlgorithmMethod.LOCAL_BRIGHTNESS
    norm_size: U32 = 0
    alpha: F32 = 0.0
    beta: F32 = 0.0
    k: F32 = 0.0
    data_layout: enums.DataLayout = enums.DataLayout.NCHW


class PadDescriptor(Foreign):
    pad_list: tuple[U32, ...] = ()
    pad_value: F32 = 0.0
    padding_mode: enums.PaddingMode = enums.PaddingMode.CONSTANT


class ResizeBilinearDescriptor(Foreign):
    target_width: U32 = 0
    target_height: U32 = 0
    data_layout: enums.DataLayout = enums.DataLayout.NHWC
    align_corners: bool = False
    half_pixel_centers: bool = False


class StridedSliceDescriptor(Foreign):
    begin: tuple[I32, ...] = ()
    end: tuple[I32, ...] = ()
    stride: tuple[I32, ...] = ()
    begin_mask: I32 = 0
    end_mask: I32 = 0
    shrink_axis_mask: I32 = 0
    ellipsis_mask: I32 = 0
    new_axis_mask: I32 = 0
    data_layout: enums.DataLayout = enums.DataLayout.NHWC


class GatherDescriptor(Foreign):
    axis: I32 = 0


class MeanDescriptor(Foreign):
    axis: tuple[U32, ...] = ()
    keep_dims: bool = False


class L2NormalizationDescriptor(Foreign):
    data_layout: enums.DataLayout = enums.DataLayout.NCHW
    eps: F32 = 1e-12


class SplitterDescriptor(Foreign):
    origins: OriginsDescriptor
    view_sizes: tuple[UintVector, ...] = ()
    has_axis: bool = False
    axis: I32 = 0


class DetectionPostProcessDescriptor(Foreign):
    max_detections: U32 = 0
    max_classes_per_detection: U32 = 0
    detections_per_class: U32 = 0
    nms_score_threshold: F32 = 0.0
    nms_iou_threshold: F32 = 0.0
    num_classes: U32 = 0
    use_regular_nms: bool = False
    scale_x: F32 = 0.0
    scale_y: F32 = 0.0
    scale_w: F32 = 0.0
    scale_h: F32 = 0.0


class LstmDescriptor(Foreign):
    activation_func: U32 = 0
    clipping_thres_cell: F32 = 0.0
    clipping_thres_proj: F32 = 0.0
    cifg_enabled: bool = True
    peephole_enabled: bool = False
    projection_enabled: bool = False
    layer_norm_enabled: bool = False


class SpaceToDepthDescriptor(Foreign):
    block_size: U32 = 0
    data_layout: enums.DataLayout = enums.DataLayout.NHWC


class TransposeConvolution2dDescriptor(_Sliding):
    bias_enabled: bool = False
    data_layout: enums.DataLayout = enums.DataLayout.NCHW


class ResizeDescriptor(Foreign):
    target_height: U32 = 0
    target_width: U32 = 0
    method: enums.ResizeMethod = enums.ResizeMethod.NEAREST_NEIGHBOR
    data_layout: enums.DataLayout = enums.DataLayout.NHWC
    align_corners: bool = False
    half_pixel_centers: bool = False


class StackDescriptor(Foreign):
    axis: U32 = 0
    num_inputs: U32 = 0
    input_shape: tuple[U32, ...] = ()


class ArgMinMaxDescriptor(Foreign):
    arg_min_max_function: enums.ArgMinMaxFunction = enums.ArgMinMaxFunction.MIN
    axis: I32 = 0


class SliceDescriptor(Foreign):
    begin: tuple[U32, ...] = ()
    size: tuple[U32, ...] = ()


class InstanceNormalizationDescriptor(Foreign):
    gamma: F32 = 0.0
    beta: F32 = 0.0
    eps: F32 = 0.0
    data_layout: enums.DataLayout = enums.DataLayout.NHWC


class LogSoftmaxDescriptor(Foreign):
    beta: F32 = 1.0
    axis: I32 = -1


class ComparisonDescriptor(Foreign):
    operation: enums.ComparisonOperation = enums.ComparisonOperation.EQUAL


class StandInDescriptor(Foreign):
    num_inputs: U32 = 0
    num_outputs: U32 = 0


class ElementwiseUnaryDescriptor(Foreign):
    operation: enums.UnaryOperation = enums.UnaryOperation.ABS


class TransposeDescriptor(Foreign):
    dim_mappings: tuple[U32, ...] = ()


class QLstmDescriptor(Foreign):
    cifg_enabled: bool = True
    peephole_enabled: bool = False
    projection_enabled: bool = False
    layer_norm_enabled: bool = False
    cell_clip: F32 = 0.0
    projection_clip: F32 = 0.0
    input_intermediate_scale: F32 = 0.0
    forget_intermediate_scale: F32 = 0.0
    cell_intermediate_scale: F32 = 0.0
    output_intermediate_scale: F32 = 0.0
    hidden_state_zero_point: I32 = 0
    hidden_state_scale: F32 = 0.0


class FillDescriptor(Foreign):
    value: F32 = 0.0


class LogicalBinaryDescriptor(Foreign):
    operation: enums.LogicalBinaryOperation = enums.LogicalBinaryOperation.LOGICAL_AND


class ReduceDescriptor(Foreign):
    keep_dims: bool = False
    axis: tuple[U32, ...] = ()
    reduce_operation: enums.ReduceOperation = enums.ReduceOperation.SUM


class UnidirectionalSequenceLstmDescriptor(LstmDescriptor):
    time_major: bool = False


class ChannelShuffleDescriptor(Foreign):
    axis: U32 = 0
    num_groups: U32 = 0


class Convolution3dDescriptor(Foreign):
    pad_left: U32 = 0
    pad_right: U32 = 0
    pad_top: U32 = 0
    pad_bottom: U32 = 0
    pad_front: U32 = 0
    pad_back: U32 = 0
    stride_x: U32 = 0
    stride_y: U32 = 0
    stride_z: U32 = 0
    dilation_x: U32 = 1
    dilation_y: U32 = 1
    dilation_z: U32 = 1
    bias_enabled: bool = False
    data_layout: enums.DataLayout = enums.DataLayout.NDHWC


class Pooling3dDescriptor(_Pooling):
    pad_front: U32 = 0
    pad_back: U32 = 0
    pool_width: U32 = 0
    pool_height: U32 = 0
    pool_depth: U32 = 0
    stride_x: U32 = 0
    stride_y: U32 = 0
    stride_z: U32 = 0
    output_shape_rounding: enums.OutputShapeRounding = enums.OutputShapeRounding.FLOOR
    padding_method: enums.PaddingMethod = enums.PaddingMethod.IGNORE_VALUE
    data_layout: enums.DataLayout = enums.DataLayout.NHWC


class BatchMatMulDescriptor(Foreign):
    transpose_x: bool = False
    transpose_y: bool = False
    adjoint_x: bool = False
    adjoint_y: bool = False
    data_layout_x: enums.DataLayout = enums.DataLayout.NCHW
    data_layout_y: enums.DataLayout = enums.DataLayout.NCHW


class ElementwiseBinaryDescriptor(Foreign):
    operation: enums.BinaryOperation = enums.BinaryOperation.ADD


class TileDescriptor(Foreign):
    multiples: tuple[U32, ...] = ()

#include "graph/io/tflite/options.h"

#include <flatbuffers/flexbuffers.h>

#include <map>

#include "absl/strings/str_split.h"
#include "graph/base/status.h"

namespace tracefuse::tflite {
namespace {

// By their codes, from 0 on.
constexpr char kBuiltinNames[] =
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE "
    "EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D "
    "LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 "
    "RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS "
    "SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER "
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE "
    "UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT "
    "LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG "
    "PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE "
    "EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD "
    "REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV "
    "REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU "
    "SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE "
    "RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE "
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM "
    "BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D "
    "IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL "
    "CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS "
    "RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE "
    "RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 "
    "UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD "
    "STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP "
    "STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE "
    "STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE "
    "STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE "
    "STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT "
    "STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT "
    "STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA "
    "STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE "
    "STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW "
    "STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE ";

// The tables in the second union of options are numbered from here on.
constexpr int kSecondUnion = 256;

// Each table's fields in order, as `name:kind` and perhaps `=1`, which is the default instead of 0.
// The kinds are b(yte), i(nt), l(ong), f(loat), s(tring), I(nts) and F(loats); a field of kind `-`
// has no bearing on a result. A table that is not here must have no field set.
const std::map<int, const char*>& Tables() {
  static const auto* const kTables = new std::map<int, const char*>{
      {1, "padding:b stride_w:i stride_h:i activation:b dilation_w:i=1 dilation_h:i=1 bias_type:-"},
      {2,
       "padding:b stride_w:i stride_h:i depth_multiplier:- activation:b dilation_w:i=1 "
       "dilation_h:i=1"},
      {5, "padding:b stride_w:i stride_h:i filter_w:i filter_h:i activation:b"},
      {6, "rank:i activation:b asymmetric_inputs:-"},
      {7, "activation:b asymmetric_inputs:-"},
      {8, "activation:b weights_format:b keep_num_dims:b asymmetric_inputs:- bias_type:-"},
      {9, "beta:f"},
      {10, "axis:i activation:b"},
      {11, "activation:b pot_scale_int16:-"},
      {12, "activation:b"},
      {13, "radius:i bias:f alpha:f beta:f"},
      {14, "activation:b cell_clip:f proj_clip:f kernel_type:b asymmetric_inputs:-"},
      {15, "new_height:- new_width:- align_corners:b half_pixel_centers:b"},
      {17, "new_shape:I"},
      {19, "block_size:i"},
      {21, "activation:b"},
      {23, "axis:i batch_dims:i"},
      {27, "keep_dims:b"},
      {28, "activation:b pot_scale_int16:-"},
      {29, "activation:b"},
      {30, "squeeze_dims:I"},
      {31, "time_major:b activation:b asymmetric_inputs:-"},
      {32, "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:b"},
      {35, "num_splits:i"},
      {37, "in_type:- out_type:-"},
      {40, "output_type:-"},
      {49, "padding:b stride_w:i stride_h:i activation:b bias_type:-"},
      {50, "validate_indices:b"},
      {55, "out_type:-"},
      {57, "output_type:-"},
      {58, "min:f max:f num_bits:i narrow_range:b"},
      {59, "values_count:- axis:i"},
      {61, "axis:i"},
      {64, "num:i axis:i"},
      {69,
       "activation:b cell_clip:f proj_clip:f merge_outputs:b time_major:b=1 asymmetric_inputs:-"},
      {70, "time_major:b activation:b merge_outputs:b asymmetric_inputs:-"},
      {71,
       "activation:b cell_clip:f proj_clip:f time_major:b asymmetric_inputs:- "
       "diagonal_recurrent:b"},
      {74, "align_corners:b half_pixel_centers:b"},
      {75, "alpha:f"},
      {77, "mode:b"},
      {79, "num_splits:i"},
      {80, "idx_out_type:-"},
      {87, "seq_dim:i batch_dim:i"},
      {92, "then_subgraph:i else_subgraph:i"},
      {93, "cond_subgraph:i body_subgraph:i"},
      {94, "block_size:i"},
      {101, "adj_x:b adj_y:b asymmetric_inputs:-"},
      {102, "exclusive:b reverse:b"},
      {103, "init_subgraph:i"},
      {106,
       "padding:b stride_d:i stride_w:i stride_h:i activation:b dilation_d:i=1 dilation_w:i=1 "
       "dilation_h:i=1"},
      {111, "container:s shared_name:s"},
      {114, "seed:l seed2:l"},
      {115, "boundaries:F"},
      {116, "approximate:b"},
      {kSecondUnion + 21, "name:s decomposition_subgraph:i attributes:- format:- version:-"}};
  return *kTables;
}

// Reads a table whose start has been verified, and verifies each field before it does.
class FieldReader {
 public:
  FieldReader(const schema::Options& table, flatbuffers::Verifier& verifier)
      : table_(reinterpret_cast<const flatbuffers::Table&>(table)), verifier_(verifier) {}

  int count() const {
    return flatbuffers::ReadScalar<flatbuffers::voffset_t>(table_.GetVTable()) / 2 - 2;
  }
  bool Has(int index) const { return table_.CheckField(OffsetOf(index)); }

  // Nothing if the field is damaged.
  std::optional<Attr> Read(int index, char kind, int fallback) const {
    if (kind == 'b') return Number<int8_t, int64_t>(index, fallback);
    if (kind == 'i') return Number<int32_t, int64_t>(index, fallback);
    if (kind == 'l') return Number<int64_t, int64_t>(index, fallback);
    if (kind == 'f') return Number<float, float>(index, fallback);
    if (kind == 'I') return List<int32_t, Dims>(index);
    return kind == 'F' ? List<float, std::vector<float>>(index) : List<char, std::string>(index);
  }

 private:
  static flatbuffers::voffset_t OffsetOf(int index) { return 4 + 2 * index; }

  template <typename Stored, typename Result>
  std::optional<Attr> Number(int index, int fallback) const {
    if (!table_.VerifyField<Stored>(verifier_, OffsetOf(index), sizeof(Stored)))
      return std::nullopt;
    return static_cast<Result>(
        table_.GetField<Stored>(OffsetOf(index), static_cast<Stored>(fallback)));
  }

  template <typename Stored, typename Result>
  std::optional<Attr> List(int index) const {
    if (!table_.VerifyOffset(verifier_, OffsetOf(index))) return std::nullopt;
    const auto* list = table_.GetPointer<const flatbuffers::Vector<Stored>*>(OffsetOf(index));
    if (!verifier_.VerifyVector(list)) return std::nullopt;
    return list != nullptr ? Result(list->data(), list->data() + list->size()) : Result();
  }

  const flatbuffers::Table& table_;
  flatbuffers::Verifier& verifier_;
};

}  // namespace

std::string OpName(const schema::OperatorCode& code) {
  static const auto* const kNames =
      new std::vector<std::string>(absl::StrSplit(kBuiltinNames, ' ', absl::SkipEmpty()));
  const int number = std::max<int>(code.code(), code.small_code());
  if (number < 0 || number >= kNames->size()) return Cat("builtin op ", number);
  return (*kNames)[number] == "CUSTOM" ? "custom." + flatbuffers::GetString(code.custom_code())
                                       : (*kNames)[number];
}

absl::StatusOr<Options> BuiltinOptions(const schema::Operator& node,
                                       flatbuffers::Verifier& verifier) {
  const bool is_first = node.options() != nullptr;
  const schema::Options* table = is_first ? node.options() : node.options_2();
  Options options;
  if (table == nullptr) return options;
  const auto known =
      Tables().find(is_first ? node.options_type() : kSecondUnion + node.options_2_type());
  const std::vector<std::string> fields =
      absl::StrSplit(known != Tables().end() ? known->second : "", ' ', absl::SkipEmpty());
  const FieldReader reader(*table, verifier);
  for (int i = 0; i < fields.size(); ++i) {
    const size_t colon = fields[i].find(':');
    if (fields[i][colon + 1] == '-') continue;
    std::optional<Attr> value = reader.Read(i, fields[i][colon + 1], fields[i].ends_with("=1"));
    if (!value) return InvalidArgument("its options are damaged");
    options.attrs.Set(fields[i].substr(0, colon), *std::move(value));
  }
  for (int i = static_cast<int>(fields.size()); i < reader.count() && options.unknown_field < 0;
       ++i) {
    if (reader.Has(i)) options.unknown_field = i;
  }
  return options;
}

absl::StatusOr<AttrMap> CustomOptions(absl::string_view stored) {
  // The copy is aligned, and ends in a zero at which any key stops.
  const std::string bytes(stored);
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  if (!flexbuffers::VerifyBuffer(data, bytes.size()) ||
      !flexbuffers::GetRoot(data, bytes.size()).IsMap())
    return InvalidArgument("its options are damaged");
  const flexbuffers::Map map = flexbuffers::GetRoot(data, bytes.size()).AsMap();
  const flexbuffers::TypedVector keys = map.Keys();
  if (keys.size() != map.size()) return InvalidArgument("its options are damaged");
  AttrMap attrs;
  for (size_t i = 0; i < map.size(); ++i) {
    const flexbuffers::Reference value = map.Values()[i];
    if (value.IsNumeric() || value.IsBool()) attrs.Set(keys[i].AsKey(), value.AsFloat());
  }
  return attrs;
}

}  // namespace tracefuse::tflite

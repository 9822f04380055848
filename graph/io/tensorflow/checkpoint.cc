#include "graph/io/tensorflow/checkpoint.h"

#include <google/protobuf/io/coded_stream.h>
#include <isa-l/crc.h>
#include <leveldb/env.h>
#include <leveldb/iterator.h>
#include <leveldb/options.h>
#include <leveldb/table.h>
#include <leveldb/table_builder.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/base/status.h"
#include "graph/io/file.h"
#include "graph/io/tensorflow/proto_values.h"
#include "proto/saved_model.pb.h"

namespace tracefuse {
namespace {

class BytesAsFile : public leveldb::RandomAccessFile {
 public:
  explicit BytesAsFile(absl::string_view bytes) : bytes_(bytes) {}

  leveldb::Status Read(uint64_t offset, size_t count, leveldb::Slice* result,
                       char*) const override {
    // A block ends in a type and a checksum, so a smaller count comes from a size that overflowed.
    if (count < 5) return leveldb::Status::Corruption("a block is too large");
    const absl::string_view part = absl::ClippedSubstr(bytes_, offset, count);
    *result = {part.data(), part.size()};
    return leveldb::Status::OK();
  }

 private:
  absl::string_view bytes_;
};

class StringAsFile : public leveldb::WritableFile {
 public:
  explicit StringAsFile(std::string& bytes) : bytes_(bytes) {}

  leveldb::Status Append(const leveldb::Slice& data) override {
    bytes_.append(data.data(), data.size());
    return leveldb::Status::OK();
  }
  leveldb::Status Close() override { return leveldb::Status::OK(); }
  leveldb::Status Flush() override { return leveldb::Status::OK(); }
  leveldb::Status Sync() override { return leveldb::Status::OK(); }

 private:
  std::string& bytes_;
};

// The footer has no checksum, and LevelDB allocates whatever sizes it finds there.
bool FooterFits(absl::string_view index) {
  constexpr size_t kFooterBytes = 48;
  if (index.size() < kFooterBytes) return true;  // LevelDB says so itself.
  google::protobuf::io::CodedInputStream footer(
      reinterpret_cast<const uint8_t*>(index.end()) - kFooterBytes, kFooterBytes);
  for (int field = 0; field < 4; ++field) {  // The offset and size of two blocks.
    uint64_t number = 0;
    if (!footer.ReadVarint64(&number) || number > index.size()) return false;
  }
  return true;
}

// CRC-32C, rotated and offset as LevelDB and TensorFlow store it.
uint32_t MaskedChecksum(Tensor tensor) {
  constexpr int64_t kChunk = 1 << 30;  // The library takes an int.
  auto* data = reinterpret_cast<unsigned char*>(tensor.mutable_data());
  uint32_t crc = ~0U;
  for (int64_t at = 0; at < tensor.bytes(); at += kChunk) {
    crc = crc32_iscsi(data + at, static_cast<int>(std::min(kChunk, tensor.bytes() - at)), crc);
  }
  return std::rotr(~crc, 15) + 0xa282ead8U;
}

// TensorFlow's order-preserving code for a number that is at least -1: as many leading ones as the
// code has bytes, then a zero, then the number.
std::string OrderedCode(int64_t number) {
  if (number < 0) return "\x7f";
  const int length =
      std::min(static_cast<int>(std::bit_width(static_cast<uint64_t>(number))) / 7 + 1, 8);
  const uint64_t bits = number | (((uint64_t{1} << length) - 1) << (7 * length));
  std::string code;
  for (int byte = length - 1; byte >= 0; --byte) code += static_cast<char>(bits >> (8 * byte));
  return code;
}

// The index's key for one part of a tensor.
std::string SliceKey(const std::string& name, const proto::TensorSliceProto& slice) {
  std::string key = Cat('\0', name, '\0', '\1', '\1', static_cast<char>(slice.extent_size()));
  for (const auto& extent : slice.extent())
    key += OrderedCode(extent.start()) + OrderedCode(extent.has_length() ? extent.length() : -1);
  return key;
}

// The elements of a tensor from `start` on, `dims` along each axis.
struct Box {
  Dims start;
  Dims dims;
};

// Nothing if the slice does not lie within `whole`.
std::optional<Box> BoxOf(const proto::TensorSliceProto& slice, const Dims& whole) {
  if (slice.extent_size() != whole.size()) return std::nullopt;
  Box box;
  for (const auto& extent : slice.extent()) {
    const int64_t size = whole[box.dims.size()];
    const int64_t start = box.start.emplace_back(extent.start());
    const int64_t length = box.dims.emplace_back(extent.has_length() ? extent.length() : size);
    if (start < 0 || length < 0 || length > size - start) return std::nullopt;
  }
  return box;
}

// The same for a slice as a saver spells it.
std::optional<Box> BoxOf(const std::string& text, const Dims& whole) {
  if (text.empty()) return Box{Dims(whole.size()), whole};
  absl::string_view extents = text;
  if (!absl::ConsumePrefix(&extents, absl::StrJoin(whole, " ") + " ")) return std::nullopt;
  proto::TensorSliceProto slice;
  for (const absl::string_view each : absl::StrSplit(extents, ':')) {
    proto::TensorSliceProto::Extent& extent = *slice.add_extent();
    if (each == "-") continue;
    const std::pair<std::string, std::string> numbers = absl::StrSplit(each, ',');
    int64_t start = 0;
    int64_t length = 0;
    if (!absl::SimpleAtoi(numbers.first, &start) || !absl::SimpleAtoi(numbers.second, &length))
      return std::nullopt;
    extent.set_start(start);
    extent.set_length(length);
  }
  return BoxOf(slice, whole);
}

Box Intersection(const Box& a, const Box& b) {
  Box both;
  for (size_t axis = 0; axis < a.dims.size(); ++axis) {
    const int64_t start = both.start.emplace_back(std::max(a.start[axis], b.start[axis]));
    const int64_t end = std::min(a.start[axis] + a.dims[axis], b.start[axis] + b.dims[axis]);
    both.dims.push_back(std::max<int64_t>(end - start, 0));
  }
  return both;
}

// Puts a tensor together from the parts of it that other tensors hold.
class Mosaic {
 public:
  Mosaic(Tensor& tensor, const Box& box) : tensor_(tensor), box_(box), is_set_(tensor.size()) {}

  // Copies what `part`, which lies at `place`, has of the box. The two must meet, and have an axis.
  void Add(const Tensor& part, const Box& place) {
    const Box both = Intersection(box_, place);
    const int64_t width = SizeOf(part.dtype());
    const int64_t run = both.dims.back();
    for (int64_t first = 0, count = ElementCount(both.dims); first < count; first += run) {
      const int64_t to = Position(both, first, box_);
      std::copy_n(part.data() + Position(both, first, place) * width, run * width,
                  tensor_.mutable_data() + to * width);
      std::fill_n(is_set_.begin() + to, run, true);
    }
  }

  bool is_complete() const { return std::ranges::find(is_set_, false) == is_set_.end(); }

 private:
  // Where element `index` of `inner` lies among those of `outer`.
  static int64_t Position(const Box& inner, int64_t index, const Box& outer) {
    int64_t position = 0;
    int64_t stride = 1;
    for (size_t axis = inner.dims.size(); axis-- > 0; index /= inner.dims[axis]) {
      position += (inner.start[axis] - outer.start[axis] + index % inner.dims[axis]) * stride;
      stride *= outer.dims[axis];
    }
    return position;
  }

  Tensor& tensor_;
  const Box& box_;
  std::vector<bool> is_set_;
};

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::string& prefix) try {
  const std::string path = prefix + ".index";
  const absl::StatusOr<MappedFile> index = MappedFile::Open(path);
  TRACEFUSE_RETURN_IF_ERROR(WithContext(index.status(), "the model's checkpoint is missing"));
  const auto damaged = [&](const std::string& how) {
    return InvalidArgument("the checkpoint index '", path, "' is damaged: ", how);
  };

  if (!FooterFits(index->bytes())) return damaged("its footer points outside it");
  BytesAsFile file(index->bytes());
  leveldb::Options options;
  options.paranoid_checks = true;
  leveldb::Table* opened = nullptr;
  const leveldb::Status status =
      leveldb::Table::Open(options, &file, index->bytes().size(), &opened);
  if (!status.ok()) return damaged(status.ToString());
  const std::unique_ptr<leveldb::Table> table(opened);
  leveldb::ReadOptions reading;
  reading.verify_checksums = true;
  const std::unique_ptr<leveldb::Iterator> entry(table->NewIterator(reading));

  Checkpoint checkpoint;
  for (entry->SeekToFirst(); entry->Valid(); entry->Next()) {
    checkpoint.entries_.emplace(entry->key().ToString(), entry->value().ToString());
  }
  if (!entry->status().ok()) return damaged(entry->status().ToString());
  proto::BundleHeaderProto header;
  if (!header.ParseFromString(checkpoint.entries_[""]) || header.num_shards() < 1) {
    return damaged("it has no header");
  }
  if (header.endianness() != proto::BundleHeaderProto::LITTLE) {
    return InvalidArgument("'", path, "' is a big-endian checkpoint, which is not supported");
  }
  checkpoint.prefix_ = prefix;
  checkpoint.shard_count_ = header.num_shards();
  return checkpoint;
} catch (const std::bad_alloc&) {
  return InvalidArgument("the checkpoint index '", prefix,
                         ".index' is damaged: a block is too large");
}

absl::StatusOr<proto::BundleEntryProto> Checkpoint::Entry(const std::string& key,
                                                          const std::string& name) const {
  const auto found = entries_.find(key);
  proto::BundleEntryProto entry;
  if (found != entries_.end() && entry.ParseFromString(found->second)) return entry;
  return InvalidArgument(key == name ? "'" : "a part of '", name,
                         "' is missing from the checkpoint '", prefix_, "'");
}

absl::StatusOr<Tensor> Checkpoint::Read(const std::string& name, const std::string& slice) const {
  TRACEFUSE_ASSIGN_OR_RETURN(const proto::BundleEntryProto whole, Entry(name, name));
  if (slice.empty() && whole.slices().empty()) return ReadStored(whole, name);
  const auto damaged = [&](const char* how) {
    return InvalidArgument("the checkpoint '", prefix_, "' is damaged: the parts of '", name, "' ",
                           how);
  };
  const DType dtype = DTypeFromProto(whole.dtype());
  TRACEFUSE_ASSIGN_OR_RETURN(const Shape shape, ShapeFromProto(whole.shape()));
  if (!IsNumeric(dtype)) return InvalidArgument("variables of type ", dtype, " are not supported");
  if (!shape.is_static() || shape.rank() == 0) return damaged("have no axes to lie along");
  const std::optional<Box> wanted = BoxOf(slice, shape.dims());
  if (!wanted) {
    return InvalidArgument("the slice '", slice, "' does not fit '", name,
                           "', whose shape in the checkpoint is ", shape);
  }

  std::vector<std::pair<std::string, std::optional<Box>>> parts;  // By their keys.
  for (const proto::TensorSliceProto& each : whole.slices())
    parts.emplace_back(SliceKey(name, each), BoxOf(each, shape.dims()));
  if (parts.empty()) parts.emplace_back(name, BoxOf("", shape.dims()));
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, wanted->dims));
  int64_t unset = tensor.size();
  for (const auto& [key, place] : parts) {
    if (!place) return damaged("lie outside it");
    unset -= ElementCount(Intersection(*wanted, *place).dims);
  }
  if (unset != 0) return damaged(unset > 0 ? "leave a gap" : "overlap");
  Mosaic mosaic(tensor, *wanted);
  for (const auto& [key, place] : parts) {
    if (ElementCount(Intersection(*wanted, *place).dims) == 0) continue;
    TRACEFUSE_ASSIGN_OR_RETURN(const proto::BundleEntryProto entry, Entry(key, name));
    TRACEFUSE_ASSIGN_OR_RETURN(const Tensor part, ReadStored(entry, name));
    if (part.dtype() != dtype || part.size() != ElementCount(place->dims))
      return damaged("do not have the sizes and the dtype that it lists");
    mosaic.Add(part, *place);
  }
  if (!mosaic.is_complete()) return damaged("overlap");
  return tensor;
}

absl::StatusOr<Tensor> Checkpoint::ReadStored(const proto::BundleEntryProto& entry,
                                              const std::string& name) const {
  const DType dtype = DTypeFromProto(entry.dtype());
  TRACEFUSE_ASSIGN_OR_RETURN(const Shape shape, ShapeFromProto(entry.shape()));
  if (!IsNumeric(dtype)) return InvalidArgument("variables of type ", dtype, " are not supported");
  if (!shape.is_static() || entry.offset() < 0 || entry.size() % SizeOf(dtype) != 0 ||
      entry.size() / SizeOf(dtype) != ElementCount(shape.dims())) {
    return InvalidArgument("the checkpoint '", prefix_, "' is damaged: it gives '", name, "', a ",
                           dtype, shape, ", ", entry.size(), " bytes");
  }

  const std::string shard =
      absl::StrFormat("%s.data-%05d-of-%05d", prefix_, entry.shard_id(), shard_count_);
  std::error_code error;
  const auto shard_size = static_cast<int64_t>(std::filesystem::file_size(shard, error));
  if (error)
    return InvalidArgument("the checkpoint shard '", shard, "' is missing: ", error.message());
  if (entry.size() > shard_size - entry.offset()) {
    return InvalidArgument("the checkpoint shard '", shard, "' is truncated before the end of '",
                           name, "'; if it is a Git LFS pointer, run `git lfs pull`");
  }
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, shape.dims()));
  std::ifstream file(shard, std::ios::binary);
  if (!file.seekg(entry.offset())
           .read(reinterpret_cast<char*>(tensor.mutable_data()), entry.size())) {
    return InvalidArgument("cannot read the checkpoint shard '", shard, "'");
  }
  if (MaskedChecksum(tensor) != entry.crc32c()) {
    return InvalidArgument("the checkpoint shard '", shard, "' is corrupt: the checksum of '", name,
                           "' does not match");
  }
  return tensor;
}

CheckpointFiles SerializeCheckpoint(const std::map<std::string, Tensor>& tensors) {
  CheckpointFiles files;
  StringAsFile index(files.index);
  leveldb::Options options;
  options.compression = leveldb::kNoCompression;
  leveldb::TableBuilder table(options, &index);
  proto::BundleHeaderProto header;
  header.set_num_shards(1);
  table.Add("", header.SerializeAsString());
  for (const auto& [name, tensor] : tensors) {
    proto::BundleEntryProto entry;
    entry.set_dtype(static_cast<proto::DataType>(tensor.dtype()));
    ShapeToProto(tensor.dims(), *entry.mutable_shape());
    entry.set_offset(std::ssize(files.shard));
    entry.set_size(tensor.bytes());
    entry.set_crc32c(MaskedChecksum(tensor));
    table.Add(name, entry.SerializeAsString());
    files.shard.append(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  }
  table.Finish();  // Writing to a string does not fail.
  return files;
}

}  // namespace tracefuse

#include "graph/io/stablehlo/bytecode.h"

#include <array>

#include "absl/strings/match.h"
#include "graph/base/limits.h"

namespace tracefuse::stablehlo {
namespace {

// The version of the bytecode that each feature came with.
constexpr uint64_t kDialectVersions = 1;
constexpr uint64_t kRegionsInSections = 2;
constexpr uint64_t kUseListOrders = 3;
constexpr uint64_t kOptionalArgumentLocations = 4;
constexpr uint64_t kProperties = 5;
constexpr uint64_t kNewestVersion = 6;

enum SectionId : uint8_t {
  kStringSection = 0,
  kDialectSection = 1,
  kAttributeSection = 2,
  kAttributeSizeSection = 3,
  kOperationSection = 4,
  kPropertySection = 8,
  kSectionCount = 9,
};

// The bits that say which parts an operation has.
enum Part : uint8_t {
  kHasDictionary = 1,
  kHasResults = 2,
  kHasOperands = 4,
  kHasSuccessors = 8,
  kHasRegions = 16,
  kHasUseListOrders = 32,
  kHasProperties = 64,
};

class Reader {
 public:
  explicit Reader(absl::string_view bytes) : bytes_(bytes) {}

  Module Read(std::shared_ptr<const void> owner) {
    Require(absl::StartsWith(bytes_, kBytecodeMagic), "the module is not MLIR bytecode");
    Cursor file(bytes_.substr(kBytecodeMagic.size()));
    version_ = file.Number();
    Require(version_ <= kNewestVersion, "the module is MLIR bytecode of version ", version_,
            ", and the newest that is supported is ", kNewestVersion);
    Module module{.producer = std::string(file.Bytes(file.rest().find('\0')))};
    file.Byte();
    std::array<absl::string_view, kSectionCount> sections;
    while (!file.rest().empty()) {
      const auto [id, content] = ReadSection(file);
      At(sections, id) = content;
    }
    ReadStrings(Cursor(sections[kStringSection]));
    ReadDialects(Cursor(sections[kDialectSection]));
    if (!sections[kPropertySection].empty()) {
      Cursor cursor(sections[kPropertySection]);
      for (size_t left = cursor.Count(); left > 0; --left) properties_.push_back(cursor.Blob());
    }
    module.table = ReadTable(Cursor(sections[kAttributeSizeSection]),
                             Cursor(sections[kAttributeSection]), std::move(owner));
    Cursor operations(sections[kOperationSection]);
    Scope scope;
    Region top = ReadBlock(operations, scope, 0, 0);
    RequireSound(top.operations.size() == 1 && top.operations[0].regions.size() == 1);
    module.dictionary = top.operations[0].dictionary;
    module.body = std::move(top.operations[0].regions[0]);
    return module;
  }

 private:
  // The values that operands can name, by their number. A region reserves its numbers before
  // those of the regions inside it, and fills them as it goes.
  using Scope = std::vector<std::optional<Definition>>;

  std::pair<uint8_t, absl::string_view> ReadSection(Cursor& cursor) const {
    constexpr uint8_t kIsAligned = 0x80;
    const uint8_t id = cursor.Byte();
    const uint64_t size = cursor.Number();
    if ((id & kIsAligned) != 0) {
      const uint64_t alignment = cursor.Number();
      RequireSound(std::has_single_bit(alignment));
      cursor.Bytes(-static_cast<uint64_t>(cursor.rest().data() - bytes_.data()) % alignment);
    }
    return {id & ~kIsAligned, cursor.Bytes(size)};
  }

  // The sizes come in reverse order, and count a terminating zero.
  void ReadStrings(Cursor cursor) {
    std::vector<uint64_t> sizes(cursor.Count());
    for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) *size = cursor.Number();
    for (const uint64_t size : sizes) strings_.push_back(cursor.Bytes(size).substr(0, size - 1));
  }

  // A flag that later versions add to an index.
  std::pair<uint64_t, bool> FlaggedSince(uint64_t version, Cursor& cursor) const {
    return version_ >= version ? cursor.Flagged() : std::pair(cursor.Number(), false);
  }

  void ReadDialects(Cursor cursor) {
    for (size_t left = cursor.Count(); left > 0; --left) {
      const auto [name, has_version] = FlaggedSince(kDialectVersions, cursor);
      dialects_.push_back(At(strings_, name));
      if (has_version) ReadSection(cursor);
    }
    if (version_ >= kOptionalArgumentLocations) cursor.Number();  // The number of names.
    while (!cursor.rest().empty()) {
      const absl::string_view dialect = At(dialects_, cursor.Number());
      for (size_t left = cursor.Count(); left > 0; --left)
        names_.emplace_back(dialect, At(strings_, FlaggedSince(kProperties, cursor).first));
    }
  }

  std::unique_ptr<AttributeTable> ReadTable(Cursor sizes, Cursor content,
                                            std::shared_ptr<const void> owner) {
    const size_t counts[] = {sizes.Count(), sizes.Count()};
    std::vector<AttributeTable::Entry> entries[2];
    for (int kind = 0; kind < 2; ++kind) {
      while (entries[kind].size() < counts[kind]) {
        const absl::string_view dialect = At(dialects_, sizes.Number());
        for (size_t left = sizes.Count(); left > 0; --left) {
          const auto [size, is_binary] = sizes.Flagged();
          entries[kind].push_back({dialect, content.Bytes(size), !is_binary});
        }
      }
    }
    return std::make_unique<AttributeTable>(strings_, std::move(entries[0]), std::move(entries[1]),
                                            std::move(owner));
  }

  // The order in which each value's readers are listed means nothing to us.
  static void SkipUseListOrders(Cursor& cursor, size_t values) {
    for (size_t left = values > 1 ? cursor.Count() : 1; left > 0; --left) {
      if (values > 1) cursor.Number();
      for (uint64_t indices = cursor.Flagged().first; indices > 0; --indices) cursor.Number();
    }
  }

  Definition Define(uint64_t type, Scope& scope, size_t& next) {
    return At(scope, next++).emplace(Definition{definitions_++, type});
  }

  Region ReadRegion(Cursor& cursor, Scope& scope, int depth) {
    Require(depth <= kMaxNesting, "regions nest deeper than the limit of ", kMaxNesting);
    const uint64_t blocks = cursor.Number();
    if (blocks == 0) return {};
    Require(blocks == 1, "a region has ", blocks, " blocks, and StableHLO allows one");
    const size_t first = scope.size();
    const size_t values = cursor.Count();
    RequireSound((reserved_ += values) <= bytes_.size());
    scope.resize(first + values);
    Region region = ReadBlock(cursor, scope, first, depth);
    scope.resize(first);
    return region;
  }

  Region ReadBlock(Cursor& cursor, Scope& scope, size_t next, int depth) {
    Region region;
    const auto [operations, has_arguments] = cursor.Flagged();
    for (size_t left = has_arguments ? cursor.Count() : 0; left > 0; --left) {
      const auto [type, has_location] = FlaggedSince(kOptionalArgumentLocations, cursor);
      if (has_location || version_ < kOptionalArgumentLocations) cursor.Number();
      region.arguments.push_back(Define(type, scope, next));
    }
    if (has_arguments && version_ >= kUseListOrders && cursor.Byte() != 0)
      SkipUseListOrders(cursor, region.arguments.size());
    for (uint64_t left = operations; left > 0; --left)
      region.operations.push_back(ReadOperation(cursor, scope, next, depth));
    return region;
  }

  Operation ReadOperation(Cursor& cursor, Scope& scope, size_t& next, int depth) {
    Operation op;
    std::tie(op.dialect, op.name) = At(names_, cursor.Number());
    const uint8_t parts = cursor.Byte();
    const auto count = [&](Part part) { return (parts & part) != 0 ? cursor.Count() : 0; };
    op.location = cursor.Number();
    if ((parts & kHasDictionary) != 0) op.dictionary = cursor.Number();
    if ((parts & kHasProperties) != 0) op.properties = At(properties_, cursor.Number());
    std::vector<uint64_t> types(count(kHasResults));
    for (uint64_t& type : types) type = cursor.Number();
    for (size_t left = count(kHasOperands); left > 0; --left) {
      const std::optional<Definition>& operand = At(scope, cursor.Number());
      RequireSound(operand.has_value());
      op.operands.push_back(operand.value_or(Definition()));
    }
    RequireSound(count(kHasSuccessors) == 0);
    if ((parts & kHasUseListOrders) != 0) SkipUseListOrders(cursor, types.size());
    if ((parts & kHasRegions) != 0) {
      const auto [regions, is_isolated] = cursor.Flagged();
      const bool in_section = is_isolated && version_ >= kRegionsInSections && regions > 0;
      Cursor section(in_section ? ReadSection(cursor).second : "");
      Scope own;
      for (uint64_t left = regions; left > 0; --left) {
        op.regions.push_back(
            ReadRegion(in_section ? section : cursor, is_isolated ? own : scope, depth + 1));
      }
    }
    for (const uint64_t type : types) op.results.push_back(Define(type, scope, next));
    return op;
  }

  absl::string_view bytes_;
  uint64_t version_ = 0;
  std::vector<absl::string_view> strings_;
  std::vector<absl::string_view> dialects_;
  std::vector<std::pair<absl::string_view, absl::string_view>> names_;
  std::vector<absl::string_view> properties_;
  size_t definitions_ = 0;
  size_t reserved_ = 0;
};

}  // namespace

Module ReadModule(absl::string_view bytes, std::shared_ptr<const void> owner) {
  return Reader(bytes).Read(std::move(owner));
}

}  // namespace tracefuse::stablehlo

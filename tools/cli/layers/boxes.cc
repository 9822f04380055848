#include "tools/cli/layers/boxes.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace tracefuse::cli {
namespace {

using Ids = std::vector<int>;
using Role = Outline::Role;

// In boxes side by side. A screen shows a column of about 24 with text that can be read.
constexpr size_t kMostWithoutStems = 12;
constexpr size_t kMostWithoutBlocks = 20;
constexpr size_t kMostWithoutRuns = 26;
constexpr size_t kMostPorts = 6;
constexpr size_t kMostAsStored = 60;  // This keeps each layout quick.
constexpr size_t kLongestRepeatedBlock = 400;

bool HasDigit(absl::string_view text) { return std::ranges::any_of(text, absl::ascii_isdigit); }

// The first word after `skipped` letters, if it has a number and more follows. A bare number counts
// to the word before it: "block_3_conv" and "conv2_bn" have stems, but "conv2d_3" has none.
std::string StemOf(const std::string& label, size_t skipped) {
  const std::string name = label.substr(0, label.find('/'));
  if (name.size() <= skipped) return "";
  const std::vector<std::string> words = absl::StrSplit(name.substr(skipped), '_');
  const size_t count = words.size() > 1 && std::ranges::all_of(words[1], absl::ascii_isdigit) &&
                               (!HasDigit(words[0]) || words.size() == 2)
                           ? 2
                           : 1;
  const std::string stem = absl::StrJoin(words.begin(), words.begin() + count, "_");
  return words.size() > count && HasDigit(stem) ? name.substr(0, skipped) + stem : "";
}

// "past.3.key" gives "past.*.key".
std::string PatternOf(const std::string& name) {
  std::string pattern;
  for (const char letter : name) {
    if (!absl::ascii_isdigit(letter)) {
      pattern += letter;
    } else if (!pattern.ends_with('*')) {
      pattern += '*';
    }
  }
  return pattern;
}

class Packer {
 public:
  Packer(const Outline& outline, bool finds_blocks)
      : ops_(outline.ops), finds_blocks_(finds_blocks), boxes_(1), positions_(ops_.size(), -1) {}

  std::vector<Box> Pack() && {
    Ids box_of_op;
    std::map<std::pair<int, std::string>, int> scopes;
    std::map<Role, Ids> ports;
    for (const Outline::Op& op : ops_) {
      int scope = op.owner < 0 ? 0 : box_of_op[op.owner];
      for (const std::string& part : op.scope) {
        const auto [known, is_new] = scopes.emplace(std::pair(scope, part), boxes_.size());
        if (is_new) Append(scope, Add({.label = part}));
        scope = known->second;
      }
      const int id = Add({.label = op.label, .op = static_cast<int>(box_of_op.size())});
      box_of_op.push_back(id);
      op.role == Role::kInner ? Append(scope, id) : ports[op.role].push_back(id);
    }
    // A scope round the whole model says nothing.
    while (finds_blocks_ && boxes_[0].children.size() == 1 && boxes_[boxes_[0].children[0]].op < 0)
      boxes_[0].children = std::exchange(boxes_[boxes_[0].children[0]].children, {});
    Tidy(0);
    for (const auto& [role, ids] : ports) {
      for (const int id : GroupPorts(ids, role == Role::kInput ? "inputs" : "outputs"))
        Append(0, id);
    }
    for (int id = 0; id < boxes_.size(); ++id) {
      for (const int child : boxes_[id].children) boxes_[child].parent = id;
    }
    return std::move(boxes_);
  }

 private:
  int Add(Box box) {
    boxes_.push_back(std::move(box));
    return static_cast<int>(boxes_.size()) - 1;
  }
  void Append(int parent, int child) { boxes_[parent].children.push_back(child); }

  // A scope round one box gives way to it. An op that is all of its layer takes the layer's name.
  void Tidy(int id) {
    Ids children = boxes_[id].children;
    for (int& child : children) {
      while (boxes_[child].op < 0 && boxes_[child].children.size() == 1) {
        const int only = std::exchange(boxes_[child].children, {})[0];
        const bool is_layer = finds_blocks_ && boxes_[only].op >= 0;
        boxes_[only].label = boxes_[child].label + (is_layer ? "" : "/" + boxes_[only].label);
        child = only;
      }
      Tidy(child);
    }
    children = Arrange(std::move(children));
    boxes_[id].children = std::move(children);
  }

  // `stem` is what all the labels are known to start with.
  Ids Arrange(Ids ids, const std::string& stem = "") {
    if (!finds_blocks_) return InRuns(std::move(ids), kMostAsStored);
    if (ids.size() > kMostWithoutStems) ids = ByStems(ids, stem);
    if (ids.size() > kMostWithoutBlocks) ids = InBlocks(ids);
    return InRuns(WithRepeats(ids), kMostWithoutRuns);
  }

  // One box for several, which are named after the first product among them.
  int Enclose(absl::Span<const int> ids) {
    if (ids.size() == 1) return ids[0];
    const auto first = std::ranges::find_if(ids, [&](int id) { return HasMatrix(id); });
    std::string label = boxes_[first != ids.end() ? *first : ids[0]].label;
    if (!label.ends_with(" ...")) label += " ...";
    return Add({.label = label, .children = Arrange({ids.begin(), ids.end()})});
  }

  Ids ByStems(const Ids& ids, const std::string& known) {
    const auto stem_at = [&](size_t i) {
      return StemOf(boxes_[ids[i]].label, known.empty() ? 0 : known.size() + 1);
    };
    Ids result;
    for (size_t first = 0, end = 0; first < ids.size(); first = end) {
      const std::string stem = stem_at(first);
      for (end = first + 1; end < ids.size() && !stem.empty() && stem_at(end) == stem;) ++end;
      if (end - first == ids.size()) return ByStems(ids, stem);
      const Ids run(ids.begin() + first, ids.begin() + end);
      result.push_back(run.size() == 1 ? run[0]
                                       : Add({.label = stem, .children = Arrange(run, stem)}));
    }
    return result;
  }

  // Cuts wherever only one box's results pass. A piece without a product that keeps the shape, such
  // as a norm or an activation, stays with the piece before it.
  Ids InBlocks(const Ids& ids) {
    std::vector<size_t> last_readers(ids.size());
    const std::vector<Ids> sources = Sources(ids);
    for (size_t i = 0; i < ids.size(); ++i) {
      for (const int source : sources[i]) last_readers[source] = i;
    }
    std::vector<Ids> pieces;
    for (size_t i = 0, first = 0, reach = 0; i < ids.size();
         reach = std::max(reach, last_readers[i++])) {
      if (reach > i) continue;
      const Ids piece(ids.begin() + first, ids.begin() + i + 1);
      first = i + 1;
      if (pieces.empty() || ResultOf(piece.back()) != ResultOf(pieces.back().back()) ||
          std::ranges::any_of(piece, [&](int id) { return HasMatrix(id); }))
        pieces.emplace_back();
      pieces.back().insert(pieces.back().end(), piece.begin(), piece.end());
    }
    if (pieces.size() == 1) return ids;
    Ids result;
    for (const Ids& piece : pieces) result.push_back(Enclose(piece));
    return result;
  }

  Ids WithRepeats(const Ids& ids) {
    const std::vector<Ids> sources = Sources(ids);
    std::vector<size_t> signatures;
    for (const int id : ids) signatures.push_back(Signature(id));
    Ids result;
    for (size_t first = 0; first < ids.size();) {
      size_t best_period = 1;
      size_t best_count = 1;
      for (size_t period = 1; period <= kLongestRepeatedBlock && first + 2 * period <= ids.size();
           ++period) {
        const size_t count = CountCopies(signatures, sources, first, period);
        if (count > 1 && count * period > best_count * best_period)
          std::tie(best_period, best_count) = std::pair(period, count);
      }
      // Two ops that are alike are not yet a pattern.
      const bool is_small =
          best_period == 1 && best_count < 3 && boxes_[ids[first]].children.empty();
      if (best_count == 1 || is_small) {
        result.push_back(ids[first++]);
        continue;
      }
      Ids copies;
      for (; copies.size() < best_count; first += best_period)
        copies.push_back(Enclose(absl::MakeSpan(ids).subspan(first, best_period)));
      result.push_back(
          Add({.label = boxes_[copies[0]].label, .children = copies, .is_repeat = true}));
    }
    return result;
  }

  // Copies have the same boxes and the same edges among them, and each reads the one before.
  static size_t CountCopies(const std::vector<size_t>& signatures, const std::vector<Ids>& sources,
                            size_t first, size_t period) {
    const auto inner_sources = [&](size_t start, size_t i) {
      Ids inner;
      for (const int source : sources[start + i]) {
        if (source >= start) inner.push_back(static_cast<int>(source - start));
      }
      return inner;
    };
    size_t count = 1;
    for (size_t start = first + period; start + period <= signatures.size();
         start += period, ++count) {
      bool follows = false;
      for (size_t i = 0; i < period; ++i) {
        if (signatures[start + i] != signatures[first + i] ||
            inner_sources(start, i) != inner_sources(first, i))
          return count;
        for (const int source : sources[start + i])
          follows |= source >= start - period && source < start;
      }
      if (!follows) break;
    }
    return count;
  }

  Ids InRuns(Ids ids, size_t most) {
    while (ids.size() > most) {
      const size_t length = finds_blocks_ ? std::min(ids.size() / 8 + 1, most) : most;
      Ids runs;
      for (size_t first = 0; first < ids.size(); first += length)
        runs.push_back(Enclose(absl::MakeSpan(ids).subspan(first, length)));
      ids = std::move(runs);
    }
    return ids;
  }

  // A decoder has two inputs and two outputs for each layer.
  Ids GroupPorts(const Ids& ids, const char* label) {
    if (ids.size() <= kMostPorts) return ids;
    std::map<std::string, Ids> alike;
    for (const int id : ids) alike[PatternOf(boxes_[id].label)].push_back(id);
    const auto add = [&](const std::string& name, const Ids& members) {
      return members.size() == 1
                 ? members[0]
                 : Add({.label = name, .children = InRuns(members, kMostWithoutRuns)});
    };
    Ids groups;
    for (const auto& [pattern, members] : alike) groups.push_back(add(pattern, members));
    return groups.size() <= 2 * kMostPorts ? groups : Ids{add(label, groups)};
  }

  void ForEachOp(int id, absl::FunctionRef<void(int)> visit) const {
    if (boxes_[id].op >= 0) visit(boxes_[id].op);
    for (const int child : boxes_[id].children) ForEachOp(child, visit);
  }

  // For each of the boxes: the positions of the earlier ones among them that it reads, in order.
  std::vector<Ids> Sources(const Ids& ids) {
    std::vector<Ids> sources(ids.size());
    for (int i = 0; i < ids.size(); ++i) {
      ForEachOp(ids[i], [&](int op) {
        for (const Outline::Input& input : ops_[op].inputs) {
          if (input.op >= 0 && positions_[input.op] >= 0)
            sources[i].push_back(positions_[input.op]);
        }
      });
      ForEachOp(ids[i], [&](int op) { positions_[op] = i; });
      std::ranges::sort(sources[i]);
    }
    for (const int id : ids) ForEachOp(id, [&](int op) { positions_[op] = -1; });
    return sources;
  }

  bool HasMatrix(int id) const {
    bool found = false;
    ForEachOp(id, [&](int op) { found = found || ops_[op].HasMatrix(); });
    return found;
  }

  Shape ResultOf(int id) const {
    int last = 0;
    ForEachOp(id, [&](int op) { last = std::max(last, op); });
    return ops_[last].outputs.empty() ? Shape() : ops_[last].outputs[0].shape();
  }

  // It is the same for boxes that differ only in their names and in their weights' values.
  size_t Signature(int id) {
    if (const auto known = signatures_.find(id); known != signatures_.end()) return known->second;
    std::string text;
    for (const int child : boxes_[id].children) text += Cat(Signature(child), " ");
    if (boxes_[id].op >= 0) {
      const Outline::Op& op = ops_[boxes_[id].op];
      text += op.type;
      for (const auto& [name, value] : op.attrs) text += Cat(name, "=", value);
      for (const Node* weight : op.weights) text += Cat(WeightType(*weight));
      for (const Value& output : op.outputs) text += Cat(output.type());
    }
    return signatures_[id] = std::hash<std::string>()(text);
  }

  const std::vector<Outline::Op>& ops_;
  bool finds_blocks_;
  std::vector<Box> boxes_;
  Ids positions_;  // By op. Only Sources sets any, and clears them again.
  std::map<int, size_t> signatures_;
};

}  // namespace

std::vector<Box> MakeBoxes(const Outline& outline, bool finds_blocks) {
  return Packer(outline, finds_blocks).Pack();
}

std::vector<std::string> LayerNames(const Outline& outline, int depth) {
  // The scopes that hold nearly every op only wrap the model.
  std::map<std::vector<std::string>, size_t> counts;
  size_t total = 0;
  for (const Outline::Op& op : outline.ops) {
    total += op.role == Role::kInner ? 1 : 0;
    for (auto end = op.scope.begin(); end != op.scope.end();) ++counts[{op.scope.begin(), ++end}];
  }
  std::vector<std::string> names;
  for (const Outline::Op& op : outline.ops) {
    auto first = op.scope.begin();
    while (first != op.scope.end() && counts[{op.scope.begin(), first + 1}] > total * 19 / 20)
      ++first;
    const auto end = depth > 0 && op.scope.end() - first > depth ? first + depth : op.scope.end();
    names.push_back(first == end ? op.Title() : absl::StrJoin(op.scope.begin(), end, "/"));
  }
  return names;
}

}  // namespace tracefuse::cli

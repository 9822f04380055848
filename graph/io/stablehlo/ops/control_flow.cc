// Calls, loops, branches and checks, and the ops that only say where values live.
#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "graph/io/stablehlo/translator.h"

namespace tracefuse::stablehlo {
namespace {

// A composite means what its decomposition does, but we have ops for some.
Values Composite(const Site& op) {
  const absl::string_view name = op.String("name");
  if (name == "chlo.erf" || name == "chlo.top_k") return Rules().Find(name)->rule(op);
  return op.Run(op.translator.Function(op.String("decomposition")), op.inputs);
}

// For each tensor of a loop's state, whether the body gives it back as it got it.
std::vector<bool> Invariants(const Site& op) {
  const Region& body = op.region(1);
  RequireSound(!body.operations.empty());
  const std::vector<Definition>& results = body.operations.back().operands;
  RequireCount(results.size(), body.arguments.size(), "results in its body");
  std::vector<bool> invariants;
  for (size_t i = 0; i < results.size(); ++i) {
    invariants.insert(invariants.end(), op.translator.TypesOf({body.arguments[i]}).size(),
                      results[i].id == body.arguments[i].id);
  }
  RequireCount(invariants.size(), op.inputs.size(), "arguments in its body");
  return invariants;
}

// The operation of `region` that gives this value, if it has this name and two operands.
const Operation* Defining(const Region& region, const Definition& value, absl::string_view name) {
  const auto found = std::ranges::find_if(region.operations, [&](const Operation& each) {
    return each.results.size() == 1 && each.results[0].id == value.id;
  });
  const bool fits =
      found != region.operations.end() && found->name == name && found->operands.size() == 2;
  return fits ? &*found : nullptr;
}

// Whether the loop's body adds one to this argument, as a scan's does. The one may be a constant
// from inside the body or from round it.
bool CountsUp(const Site& op, size_t argument) {
  const Region& body = op.region(1);
  if (body.arguments.size() != op.inputs.size()) return false;
  const Operation* sum = Defining(body, body.operations.back().operands[argument], "add_v1");
  return sum != nullptr && sum->operands[0].id == body.arguments[argument].id &&
         op.translator.ScalarConstant(body, sum->operands[1]) == 1;
}

Values Loop(const Site& op) {
  const std::vector<bool> invariants = Invariants(op);
  RequireCount(op.types.size(), op.inputs.size(), "results");
  const auto whole = [&](const Values& state) {
    Values all = op.inputs;
    auto next = state.begin();
    for (size_t i = 0; i < all.size(); ++i) all[i] = invariants[i] ? all[i] : *next++;
    return all;
  };
  const auto changing = [&](const Values& all) {
    RequireCount(all.size(), invariants.size(), "results in its body");
    Values state;
    for (size_t i = 0; i < all.size(); ++i) {
      if (!invariants[i]) state.push_back(all[i]);
    }
    return state;
  };
  std::optional<size_t> counter;
  int64_t end = 0;
  const auto goes_on = [&](const Values& state) {
    const Values all = whole(state);
    const Values results = op.Run(op.region(0), all);
    RequireCount(results.size(), 1, "result in its condition");
    const Node& test = *results[0].node();
    if (test.op() == "Less" && IsSigned(test.input(0).dtype()) && test.input(0).rank() == 0) {
      const size_t i = std::ranges::find(all, test.input(0)) - all.begin();
      if (i < all.size() && CountsUp(op, i))
        counter = i, end = Integer::Element(test.input(1)).high();
    }
    return results[0];
  };
  return whole(WhileLoop(changing(op.inputs), goes_on, [&](const Values& state) {
    Values all = whole(state);
    if (const int64_t first = counter ? Integer::Element(op[*counter]).low() : INT32_MIN;
        counter && first > INT32_MIN && first < end && end < INT32_MAX) {
      all[*counter] = Bounded(all[*counter], first, end - 1);
    }
    return changing(op.Run(op.region(1), all));
  }));
}

// A module for several platforms picks a branch by a constant. The others may hold any custom call.
Values Branch(const Site& op, const Value& index) {
  const size_t count = op.operation.regions.size();
  if (const std::optional<int64_t> known = Integer::Element(index).known())
    return op.Run(op.region(std::min(static_cast<size_t>(*known), count - 1)), {});
  std::vector<std::function<Values()>> branches;
  for (const Region& region : op.operation.regions)
    branches.emplace_back([&] { return op.Run(region, {}); });
  return Switch(index, branches);
}

// In its message, "{0}" stands for the operand after the condition, and so on.
Values AssertShape(const Site& op) {
  if (!op.translator.checks_shapes()) return {};
  Values operands = {op[0]};
  std::string text;
  const auto flush = [&] {
    Tensor piece(DType::kString, {});
    piece.mutable_elements<std::string>()[0] = std::exchange(text, "");
    operands.push_back(Constant(piece));
  };
  for (const absl::string_view part :
       absl::StrSplit(op.String("error_message"), absl::ByAnyChar("{}"))) {
    if (size_t i = 0; absl::SimpleAtoi(part, &i) && i < op.inputs.size() - 1) {
      flush();
      operands.push_back(op[i + 1]);
    } else {
      text.append(part.data(), part.size());
    }
  }
  flush();
  return ApplyMulti("Assert", operands);
}

Values PassOn(const Site& op) { return op.inputs; }

// The body of a shard_map sees one device's part of each operand.
Values PerDevice(const Site& op) {
  const std::vector<Type> parts = op.translator.TypesOf(op.region(0).arguments);
  for (size_t i = 0; i < parts.size(); ++i) {
    Require(Refine(parts[i].shape, op[i].shape()).has_value(),
            "it is written for the shards of several devices; export it for one device");
  }
  return op.Run(op.region(0), op.inputs);
}

// Among one device, every collective gives back what it gets.
Values AmongOne(const Site& op) {
  Require(op.Ints("replica_groups") == Dims{0},
          "it communicates among several devices; export it for one device");
  return op.inputs;
}

void AddPlacementOps(OpTable& table) {
  table.Add(
      "builtin.unrealized_conversion_cast sdy.sharding_constraint sdy.reshard "
      "sdy.propagation_barrier sdy.data_flow_edge sdy.all_gather sdy.all_slice sdy.all_to_all "
      "sdy.collective_permute @Sharding @SPMDFullToShardShape @SPMDShardToFullShape "
      "@xla.sdy.FuncResultSharding @LayoutConstraint @annotate_device_placement",
      "", PassOn);
  table.Add("sdy.sharding_group @xla.sdy.ShardingGroup @dce_sink", "",
            [](const Site&) { return Values(); });
  table.Add("sdy.manual_computation sdy.named_computation", "", PerDevice);
  table.Add("all_gather_v1 all_gather_v2",
            "all_gather_dim channel_id replica_groups use_global_device_ids", AmongOne);
  table.Add("all_reduce_v1 all_reduce_v2", "channel_id replica_groups use_global_device_ids",
            AmongOne);
  table.Add("all_to_all_v1 all_to_all_v2",
            "channel_id concat_dimension replica_groups split_count split_dimension", AmongOne);
  table.Add("collective_broadcast_v1", "channel_id replica_groups", AmongOne);
  table.Add("reduce_scatter_v1",
            "channel_id replica_groups scatter_dimension use_global_device_ids", AmongOne);
  table.Add("collective_permute_v1", "channel_id source_target_pairs", [](const Site& op) {
    Require(op.Ints("source_target_pairs") == Dims{0, 0},
            "it communicates among several devices; export it for one device");
    return op.inputs;
  });
  table.Add("partition_id_v1 replica_id_v1", "", [](const Site& op) {
    Require(op.translator.device_count() == 1,
            "it tells several devices apart; export it for one device");
    return Scalar(0, op.dtype());
  });
}

}  // namespace

void AddControlFlowOps(OpTable& table) {
  table.Add("call_v1", "callee", [](const Site& op) {
    return op.Run(op.translator.Function(op.String("callee")), op.inputs);
  });
  table.Add("composite_v1 composite_v2", "composite_attributes decomposition name version",
            Composite);
  // These give the names of the attributes. Each target has a rule of its own.
  table.Add("custom_call_v1 custom_call_v2",
            "api_version backend_config call_target_name called_computations has_side_effect "
            "operand_layouts output_operand_aliases result_layouts result_tilings",
            PassOn);
  table.Add("while_v1", "", Loop);
  table.Add("case_v1", "", [](const Site& op) { return Branch(op, op[0]); });
  table.Add("if_v1", "", [](const Site& op) { return Branch(op, Cast(~op[0], DType::kInt32)); });
  table.Add("@shape_assertion", "", AssertShape);
  table.Add("optimization_barrier_v1", "", PassOn);
  table.Add("after_all_v1 create_token_v1", "",
            [](const Site&) { return Scalar(0, DType::kBool); });
  AddPlacementOps(table);
}

}  // namespace tracefuse::stablehlo

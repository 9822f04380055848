// A loop of small steps as one function, with every stage written out inside it.
#include "codegen/cpu/emit.h"
#include "codegen/plan/cost_model.h"

namespace tracefuse::cpu {
namespace {

using plan::Step;

class NativeLoop {
 public:
  NativeLoop(const plan::Program& program, const Step& loop, ir::Pointers pointers,
             ir::Value scratch)
      : program_(program), loop_(loop), pointers_(std::move(pointers)), scratch_(scratch) {}

  void Emit() {
    const ir::Value condition = Operand(loop_, 0);
    Store(Operand(loop_, 1), ir::Constant(DType::kInt32, 0));
    ir::DoWhile({ir::Constant(ir::kIndex, 1)}, [&](const ir::Values& trips) -> ir::Values {
      EmitSteps(loop_.blocks[0]);
      If(Load(condition, DType::kBool), [&] { EmitSteps(loop_.blocks[1]); });
      return {Load(condition, DType::kBool) & (trips[0] < plan::kNativeTripsPerLaunch),
              trips[0] + 1};
    });
  }

 private:
  ir::Value Operand(const Step& step, int index) const { return pointers_.at(step.buffers[index]); }

  void EmitSteps(absl::Span<const Step> steps) {
    for (size_t i = 0; i < steps.size(); ++i) {
      const Step& step = steps[i];
      if (step.kind == Step::Kind::kCheck) return EmitCheck(step, steps.subspan(i + 1));
      if (step.kind == Step::Kind::kBranch) EmitBranch(step);
      if (step.kind == Step::Kind::kLaunch) EmitStages(program_.kernels[step.kernel]);
      if (step.kind == Step::Kind::kCopy)
        MoveBytes(Operand(step, 1), Operand(step, 0), program_.buffers[step.buffers[0]].bytes());
    }
  }

  void EmitCheck(const Step& check, absl::Span<const Step> rest) {
    const ir::Value holds = Load(Operand(check, 0), DType::kBool);
    const int number = ++checks_;
    If(~holds, [&] {
      Store(Operand(loop_, 0), holds);
      Store(Operand(loop_, 1), ir::Constant(DType::kInt32, number));
      Store(Operand(loop_, 2), Load(Operand(check, 1), DType::kInt64));
    });
    If(holds, [&] { EmitSteps(rest); });
  }

  void EmitBranch(const Step& branch) {
    const auto last = std::ssize(branch.blocks) - 1;
    const ir::Value given = Load(Operand(branch, 0), DType::kInt32);
    const ir::Value index = Select((given >= 0) & (given < last), given, last);
    for (int64_t i = 0; i <= last; ++i) If(index == i, [&] { EmitSteps(branch.blocks[i]); });
  }

  void EmitStages(const plan::Kernel& kernel) {
    for (const plan::Stage& stage : kernel.stages) {
      const plan::BufferId result = stage.stores[0].buffer;
      if (program_.buffers[result].space == plan::Buffer::Space::kScratch)
        pointers_[result] = Offset(scratch_, DType::kUInt8, program_.buffers[result].position);
      const int64_t rows = std::min(kernel.units * stage.row_map.scale, stage.rows());
      EmitStage(Body(stage, pointers_), {0, rows},
                {0, stage.column() == plan::kNone ? 0 : stage.extent(stage.column())});
    }
  }

  const plan::Program& program_;
  const Step& loop_;
  ir::Pointers pointers_;
  ir::Value scratch_;
  int checks_ = 0;
};

}  // namespace

void EmitNativeLoop(const plan::Program& program, const Step& loop, const std::string& name) {
  // An internal function tells LLVM that the buffers do not overlap.
  const std::vector<plan::BufferId> operands = OperandsOf(program, loop);
  const std::string trips = name + ".trips";
  ir::Define(trips, ir::Linkage::kInternal, std::vector(operands.size() + 1, ir::kPointer),
             [&](const ir::Values& arguments) {
               ir::Pointers pointers;
               for (size_t i = 0; i < operands.size(); ++i) pointers[operands[i]] = arguments[i];
               NativeLoop(program, loop, std::move(pointers), arguments.back()).Emit();
             });
  DefineEntry(name, operands, [&](const ir::Values& arguments, const ir::Pointers& pointers) {
    ir::Values call;
    for (const plan::BufferId operand : operands) call.push_back(pointers.at(operand));
    call.push_back(arguments[3]);
    ir::Call(trips, call);
  });
}

}  // namespace tracefuse::cpu

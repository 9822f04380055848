// Op signatures: reading one from text, and holding a node against it.
#pragma once

#include "graph/ir/op_def.h"

namespace tracefuse {

// Reads a signature such as "Scale(x: T) -> y: T; T: floating, by = 2.0". docs/extending.md has the
// grammar.
absl::StatusOr<OpDef> ParseSignature(absl::string_view signature);

// Refuses an attr that the op neither has nor knows to be inert. Names that begin with an
// underscore are annotations, which any node may carry.
absl::Status CheckAttrNames(const OpDef& def, const AttrMap& attrs);

// Checks the inputs and attrs, and adds the attrs that are implied or have defaults.
absl::Status BindSignature(const OpDef& def, const Values& inputs, AttrMap& attrs);

// Sets each invalid dtype to what the signature says of that output.
void FillOutputDTypes(const OpDef& def, const AttrMap& attrs, std::vector<Type>& types);

}  // namespace tracefuse

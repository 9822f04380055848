// Op signatures: reading one from text, and holding a node against it.
#pragma once

#include "graph/op_def.h"

namespace tracefuse {

// Reads a signature, which has TensorFlow's names for arguments, results and attrs:
//
//   Sum(input: T, static reduction_indices: Tidx) -> output: T; T: number, keep_dims = false
//   ConcatV2(values: N*T, static axis: Tidx) -> output: T; Tidx: index
//   If(cond: Tcond, input: list(Tin)) -> output: list(Tout); then_branch: func, else_branch: func
//
// An argument's type is a dtype or the name of a type attr. `N*T` is a list of one dtype, and
// `list(T)` a list of several. `static` sets ArgDef::is_static. The attrs that arguments name need
// no declaration. An attr is `name: kind`, `name: kind = default` or `name = default`. Kinds are
//
//   int float bool string shape tensor func type       ints floats strings shapes funcs types
//   'SAME'|'VALID'                                     one of these strings
//   floating|int32                                     a type attr: dtypes, or these sets of them:
//     floating, complex, integer, index (int32, int64), inexact (floating, complex),
//     real (integer, floating), number (real, complex), numeric (number, bool)
//
// A shape's default is `*`, for an unknown rank. A list's is like `[1, 1]`.
absl::StatusOr<OpDef> ParseSignature(absl::string_view signature);

// Checks the inputs and attrs, and adds the attrs that are implied or have defaults.
absl::Status BindSignature(const OpDef& def, const Values& inputs, AttrMap& attrs);

// Sets each invalid dtype to what the signature says of that output.
void FillOutputDTypes(const OpDef& def, const AttrMap& attrs, std::vector<Type>& types);

}  // namespace tracefuse

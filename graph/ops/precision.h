// Where a result may be more precise than its dtype.
#pragma once

namespace tracefuse {

// An importer leaves this bool attr on a Cast from float32 to a 16-bit float if the model's own
// runtime does not round there. A reader that casts back to float32 may then take the cast's input.
inline constexpr char kMayStayWideAttr[] = "_may_stay_wide";

}  // namespace tracefuse

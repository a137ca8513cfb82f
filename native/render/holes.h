// Resampling maps such as depth, in which 0 or NaN means "not measured".
#pragma once

#include <functional>

#include "render/canvas.h"

namespace batchfeed {

// Resizes or warps a canvas: as asked or by the nearest pixel, with this value beyond the edges.
using Resample = std::function<void(Canvas&, bool nearest, double outside)>;

// Whether the canvas is such a map, and of a form that can have holes.
bool may_have_holes(const Canvas& canvas);

// Takes the nearest pixel wherever the filter reaches a hole, and blends everywhere else.
// `has_outside` says that holes also lie beyond the edges.
void resample_around_holes(Canvas& canvas, bool has_outside, const Resample& resample);

}  // namespace batchfeed

// Instructions that change the values of pixels.
#pragma once

#include "render/instructions.h"

namespace batchfeed {

void grayscale(Canvas& canvas, const Parameters& parameters);

}  // namespace batchfeed

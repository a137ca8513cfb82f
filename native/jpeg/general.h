// The decoder for files that `read_frame` declines: progressive, CMYK, RGB or oddly sampled ones.
#pragma once

#include "base/image.h"

namespace batchfeed::jpeg {

// As `open`, except that a colour file always gives RGB.
Image decode_general(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
                     Scratch& scratch);

}  // namespace batchfeed::jpeg

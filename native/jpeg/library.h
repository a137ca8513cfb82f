// libjpeg-turbo, through its public interface, for the files that `read_frame` declines.
#pragma once

#include "base/image.h"

namespace batchfeed::jpeg {

// As `open`, except that a colour file always gives RGB.
Image decode_with_library(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
                          Scratch& scratch);

}  // namespace batchfeed::jpeg

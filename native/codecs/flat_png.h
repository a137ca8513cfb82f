// Quicker decoders for two kinds of PNG: masks, with one band and wide flat areas, and RGB photos.
#pragma once

#include <optional>

#include "base/image.h"

namespace batchfeed::png {

// The stored levels or indices, a byte each. Gives nothing for any other kind of PNG and for any
// damage, both of which are libpng's to deal with.
std::optional<Image> decode_flat(const Bytes& bytes, Scratch& scratch);

// The same for a photo in 8-bit RGB, whose filters libpng undoes one byte at a time.
std::optional<Image> decode_rgb(const Bytes& bytes, Scratch& scratch);

}  // namespace batchfeed::png

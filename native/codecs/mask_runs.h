// Decoding a PNG mask run by run, at a cost that follows its outlines more than its bytes.
#pragma once

#include <functional>
#include <optional>

#include "base/image.h"

namespace batchfeed::png {

// The class of a stored pixel, whose first byte is the lowest, or -1 if it has none.
using ClassOf = std::function<int(uint32_t)>;

// A byte for each pixel. Gives nothing unless the file has 8 bits, no interlacing and wide flat
// areas; nor for any damage or a pixel without a class, which the general decoder then names.
std::optional<Image> decode_runs(const Bytes& file, const ClassOf& class_of, Scratch& scratch);

}  // namespace batchfeed::png

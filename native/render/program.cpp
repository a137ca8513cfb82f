#include "render/program.h"

#include <utility>

#include "base/errors.h"

namespace batchfeed {
namespace {

// A thread's scratch memory, kept from row to row.
struct Workspace {
  Canvas canvas;
  Sink sink;
};

}  // namespace

int64_t Program::run(const std::vector<Picture>& pictures, size_t row,
                     const Destination& destination) const {
  const Picture& picture = pictures[row];
  require(picture.frames <= destination.frames, "the frames do not fit their place in the batch");
  thread_local Workspace workspace;
  auto& [canvas, sink] = workspace;
  Slot slot = destination.slot;
  for (int frame = 0; frame < destination.frames; ++frame, slot.data += slot.bytes()) {
    if (frame < picture.frames) {
      canvas.open(picture, frame, allow_reduction, caches);
      for (const Instruction& instruction : instructions) {
        if (instruction.active && !instruction.active[row]) continue;
        const double* values = instruction.parameters + row * instruction.stride;
        instruction.operation(canvas, {values, instruction.count, pictures});
      }
      canvas.paint(sink, slot);
    } else {
      sink.open(slot, {0, 0, slot.channels, slot.dtype});
    }
    sink.pad(padding);
  }
  return std::exchange(canvas.decode_time, 0);
}

}  // namespace batchfeed

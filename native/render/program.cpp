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

int64_t Program::run(size_t row, const Picture& picture, const Destination& destination) const {
  require(picture.frames <= destination.frames, "the frames do not fit their place in the batch");
  thread_local Workspace workspace;
  auto& [canvas, sink] = workspace;
  const Normalization* scaling = normalization ? &*normalization : nullptr;
  Slot slot = destination.slot;
  for (int frame = 0; frame < destination.frames; ++frame, slot.data += slot.bytes()) {
    if (frame < picture.frames) {
      canvas.open(picture, frame, allow_reduction);
      for (const Instruction& instruction : instructions) {
        if (instruction.active && !instruction.active[row]) continue;
        instruction.operation(
            canvas, {instruction.parameters + row * instruction.stride, instruction.count});
      }
      sink.open(slot, canvas.shape(), scaling);
      canvas.paint(sink);
    } else {
      sink.open(slot, {0, 0, slot.channels, slot.dtype}, scaling);
    }
    sink.pad(padding);
  }
  return std::exchange(canvas.decode_time, 0);
}

}  // namespace batchfeed

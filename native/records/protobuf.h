// The wire format of protocol buffers, in which Examples are stored.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/errors.h"

namespace batchfeed::example {

[[noreturn]] inline void malformed(const char* what) {
  throw BadSample(std::string("it is not a valid Example: ") + what);
}

enum Wire : uint8_t { kVarint, kFixed64, kSized, kGroupStart, kGroupEnd, kFixed32 };

// Steps through the fields of a message.
class Fields {
 public:
  explicit Fields(std::string_view message) : at_(message.data()), end_(at_ + message.size()) {}

  bool done() const { return at_ == end_; }

  // Reads the next field into the public members. Groups are passed over.
  [[gnu::always_inline]] bool next() {
    if (done()) return false;
    // Nearly every field is a message with a small number.
    const auto tag = static_cast<uint8_t>(*at_);
    if (__builtin_expect((tag & 0x87) != kSized || tag < 8, 0)) {
      Fields copy = *this;  // so that the original can live in registers
      const bool found = copy.next_of_any_form();
      *this = copy;
      return found;
    }
    ++at_;
    number = tag >> 3;
    wire = kSized;
    content = take(varint());
    return true;
  }

  bool is_message(uint64_t wanted) const { return number == wanted && wire == kSized; }

  [[gnu::always_inline]] uint64_t varint() {
    uint64_t result = static_cast<uint8_t>(take(1).front());
    if (result < 0x80) return result;
    result &= 0x7F;
    for (int shift = 7; shift < 70; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1).front());
      result |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return result;
    }
    malformed("a number is too long");
  }

  uint64_t number = 0, value = 0;
  Wire wire = kVarint;
  std::string_view content;

 private:
  [[gnu::noinline]] bool next_of_any_form() {
    for (size_t depth = 0; !done() || depth > 0;) {
      const uint64_t tag = varint();
      number = tag >> 3;
      wire = static_cast<Wire>(tag & 7);
      if (number == 0 || tag > UINT32_MAX) malformed("a field's number is out of range");
      switch (wire) {
        case kVarint: value = varint(); break;
        case kFixed64: content = take(8); break;
        case kSized: content = take(varint()); break;
        case kFixed32: content = take(4); break;
        case kGroupStart: ++depth; continue;
        case kGroupEnd:
          if (depth-- == 0) malformed("a group ends that never began");
          continue;
        default: malformed("a field has an unknown wire type");
      }
      if (depth == 0) return true;
    }
    return false;
  }

  [[gnu::always_inline]] std::string_view take(uint64_t count) {
    if (count > static_cast<uint64_t>(end_ - at_))
      malformed("a field runs past the end of its message");
    at_ += count;
    return {at_ - count, count};
  }

  const char *at_, *end_;
};

}  // namespace batchfeed::example

#include "records/example.h"

#include <cstring>
#include <utility>

#include "base/bytes.h"
#include "base/errors.h"

namespace batchfeed::example {
namespace {

[[noreturn]] void malformed(const char* what) {
  throw BadSample(std::string("it is not a valid Example: ") + what);
}

enum Wire : uint8_t { kVarint, kFixed64, kSized, kGroupStart, kGroupEnd, kFixed32 };

// Steps through the fields of a message.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool done() const { return rest_.empty(); }

  // Reads the next field into the public members. Groups are passed over.
  __attribute__((always_inline)) bool next() {
    // Nearly every field is a short message with a small number.
    const auto* head = reinterpret_cast<const uint8_t*>(rest_.data());
    if (rest_.size() < 2 || (head[0] & 0x87) != kSized || head[0] < 8 || head[1] >= 0x80) {
      return !done() && next_of_any_form();
    }
    number = head[0] >> 3;
    wire = kSized;
    rest_.remove_prefix(2);
    content = take(head[1]);
    return true;
  }

  __attribute__((noinline)) bool next_of_any_form() {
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

  bool is_message(uint64_t wanted) const { return number == wanted && wire == kSized; }

  uint64_t varint() {
    if (!done() && static_cast<uint8_t>(rest_.front()) < 0x80)
      return static_cast<uint8_t>(take(1).front());
    uint64_t result = 0;
    for (int shift = 0; shift < 70; shift += 7) {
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
  std::string_view take(uint64_t count) {
    if (count > rest_.size()) malformed("a field runs past the end of its message");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

// Shows `visit` the name, the place (a feature list or not) and the message of each map entry.
template <class Visit>
void each_entry(std::string_view record, const Visit& visit) {
  for (Fields maps(record); maps.next();) {
    if (!maps.is_message(1) && !maps.is_message(2)) continue;
    for (Fields entries(maps.content); entries.next();) {
      if (!entries.is_message(1)) continue;
      std::string_view name;
      for (Fields parts(entries.content); parts.next();) {
        if (parts.is_message(1)) name = parts.content;
      }
      visit(name, maps.number == 2, entries.content);
    }
  }
}

void add_floats(std::string_view run, std::vector<float>& floats) {
  if (run.size() % 4 != 0) malformed("a run of floats is not a multiple of 4 bytes");
  const size_t first = floats.size();
  floats.resize(first + run.size() / 4);
  for (size_t i = 0; i < run.size() / 4; ++i) {
    const uint32_t bits = little_endian32(reinterpret_cast<const uint8_t*>(run.data()) + 4 * i);
    std::memcpy(&floats[first + i], &bits, 4);
  }
}

// Adds the values of a BytesList, FloatList or Int64List.
void add_list(std::string_view list, Kind kind, Parsed& parsed) {
  for (Fields values(list); values.next();) {
    if (values.number != 1) continue;
    if (kind == Kind::bytes && values.wire == kSized) {
      parsed.bytes.push_back(values.content);
    } else if (kind == Kind::floats && (values.wire == kSized || values.wire == kFixed32)) {
      add_floats(values.content, parsed.floats);
    } else if (kind == Kind::integers && values.wire == kVarint) {
      parsed.integers.push_back(static_cast<int64_t>(values.value));
    } else if (kind == Kind::integers && values.wire == kSized) {
      for (Fields run(values.content); !run.done();) {
        parsed.integers.push_back(static_cast<int64_t>(run.varint()));
      }
    }
  }
}

size_t value_count(const Parsed& parsed) {
  return parsed.bytes.size() + parsed.floats.size() + parsed.integers.size();
}

// Merges a Feature message into the last step.
void merge_feature(std::string_view feature, Parsed& parsed) {
  Step& step = parsed.steps.back();
  for (Fields lists(feature); lists.next();) {
    if (lists.wire != kSized || lists.number > 3) continue;
    if (const auto kind = static_cast<Kind>(lists.number); kind != step.kind) {
      if (step.kind == Kind::bytes) parsed.bytes.resize(parsed.bytes.size() - step.count);
      if (step.kind == Kind::floats) parsed.floats.resize(parsed.floats.size() - step.count);
      if (step.kind == Kind::integers) parsed.integers.resize(parsed.integers.size() - step.count);
      step = {step.row, step.column, kind, 0};
    }
    const size_t before = value_count(parsed);
    add_list(lists.content, step.kind, parsed);
    step.count += value_count(parsed) - before;
  }
}

void add_entry(std::string_view entry, const Step& blank, bool is_list, Parsed& parsed) {
  if (!is_list) parsed.steps.push_back(blank);
  for (Fields parts(entry); parts.next();) {
    if (!parts.is_message(2)) continue;
    if (!is_list) {
      merge_feature(parts.content, parsed);
      continue;
    }
    for (Fields features(parts.content); features.next();) {
      if (!features.is_message(1)) continue;
      parsed.steps.push_back(blank);
      merge_feature(features.content, parsed);
    }
  }
}

// Messages must be valid text, whatever a file holds.
std::string printable(std::string_view name) {
  std::string text(name.substr(0, 200));
  for (char& letter : text) {
    if (letter < ' ' || letter > '~') letter = '?';
  }
  return text;
}

}  // namespace

Parser::Parser(std::vector<Name> names, bool strict) : names_(std::move(names)), strict_(strict) {
  for (uint32_t column = 0; column < names_.size(); ++column) {
    const auto& [name, is_list] = names_[column];
    require(columns_[is_list].emplace(name, column).second, "a feature is named twice");
  }
}

size_t Parser::column_of(std::string_view name, bool is_list) const {
  constexpr size_t kFew = 16;  // comparing so many takes less time than hashing
  if (names_.size() > kFew) {
    const auto found = columns_[is_list].find(name);
    return found == columns_[is_list].end() ? names_.size() : found->second;
  }
  size_t column = 0;
  while (column < names_.size() &&
         (names_[column].first != name || names_[column].second != is_list))
    ++column;
  return column;
}

void Parser::parse(std::string_view record, size_t row, Parsed& parsed, Entries& entries) const {
  entries.assign(names_.size(), {});
  each_entry(record, [&](std::string_view name, bool is_list, std::string_view entry) {
    if (const size_t column = column_of(name, is_list); column < entries.size()) {
      entries[column] = entry;
    } else if (strict_) {
      throw BadSample(
          "it has the feature '" + printable(name) +
          "', which the records that were sampled lack; name the features you want in `columns`");
    }
  });
  const size_t steps = parsed.steps.size(), bytes = parsed.bytes.size();
  const size_t floats = parsed.floats.size(), integers = parsed.integers.size();
  try {
    for (uint32_t column = 0; column < names_.size(); ++column) {
      if (entries[column].data() == nullptr) continue;
      add_entry(entries[column], {row, column, Kind::none, 0}, names_[column].second, parsed);
    }
  } catch (const BadSample&) {
    parsed.steps.resize(steps);
    parsed.bytes.resize(bytes);
    parsed.floats.resize(floats);
    parsed.integers.resize(integers);
    throw;
  }
}

void list_names(std::string_view record, std::vector<Name>& names) {
  each_entry(record, [&](std::string_view name, bool is_list, std::string_view) {
    names.emplace_back(name, is_list);
  });
}

}  // namespace batchfeed::example

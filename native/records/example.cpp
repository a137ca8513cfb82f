#include "records/example.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/bytes.h"
#include "base/errors.h"
#include "records/protobuf.h"

namespace batchfeed::example {
namespace {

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

// Adds one string, or packed numbers, and counts the values.
inline size_t add_run(std::string_view run, Kind kind, Parsed& parsed) {
  if (kind == Kind::bytes) {
    parsed.bytes.emplace_back(run.data(), run.size());
    return 1;
  }
  if (kind == Kind::floats) {
    add_floats(run, parsed.floats);
    return run.size() / 4;
  }
  size_t count = 0;
  for (Fields numbers(run); !numbers.done(); ++count) {
    parsed.integers.push_back(static_cast<int64_t>(numbers.varint()));
  }
  return count;
}

// Adds the values of a BytesList, FloatList or Int64List, and counts them.
size_t add_list(std::string_view list, Kind kind, Parsed& parsed) {
  size_t count = 0;
  for (Fields values(list); values.next();) {
    if (values.number != 1) continue;
    if (values.wire == kSized || (kind == Kind::floats && values.wire == kFixed32)) {
      count += add_run(values.content, kind, parsed);
    } else if (kind == Kind::integers && values.wire == kVarint) {
      parsed.integers.push_back(static_cast<int64_t>(values.value));
      ++count;
    }
  }
  return count;
}

void drop_values(Step& step, Parsed& parsed) {
  if (step.kind == Kind::bytes) parsed.bytes.resize(parsed.bytes.size() - step.count);
  if (step.kind == Kind::floats) parsed.floats.resize(parsed.floats.size() - step.count);
  if (step.kind == Kind::integers) parsed.integers.resize(parsed.integers.size() - step.count);
  step.count = 0;
}

// Merges a Feature message into the last step.
void merge_feature(std::string_view feature, Parsed& parsed) {
  Step& step = parsed.steps.back();
  for (Fields lists(feature); lists.next();) {
    if (lists.wire != kSized || lists.number > 3) continue;
    const auto kind = static_cast<Kind>(lists.number);
    if (step.count > 0 && kind != step.kind) drop_values(step, parsed);
    step.kind = kind;
    step.count += add_list(lists.content, kind, parsed);
  }
}

void add_entry(std::string_view entry, size_t row, uint32_t column, bool is_list, Parsed& parsed) {
  const auto add_step = [&] { parsed.steps.emplace_back() = {row, column, Kind::none, 0}; };
  if (!is_list) add_step();
  for (Fields parts(entry); parts.next();) {
    if (!parts.is_message(2)) continue;
    if (!is_list) {
      merge_feature(parts.content, parsed);
      continue;
    }
    for (Fields features(parts.content); features.next();) {
      if (!features.is_message(1)) continue;
      add_step();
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

void Parser::add_entries(std::string_view record, size_t row, Parsed& parsed,
                         Entries& entries) const {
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
  for (uint32_t column = 0; column < names_.size(); ++column) {
    if (entries[column].data() == nullptr) continue;
    add_entry(entries[column], row, column, names_[column].second, parsed);
  }
}

void Parser::parse(std::string_view record, size_t row, Parsed& parsed, Entries& entries) const {
  const size_t steps = parsed.steps.size(), bytes = parsed.bytes.size();
  const size_t floats = parsed.floats.size(), integers = parsed.integers.size();
  try {
    add_entries(record, row, parsed, entries);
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

#include <algorithm>

#include "bindings/bindings.h"
#include "records/example.h"
#include "records/tfrecord.h"

namespace batchfeed::bindings {
namespace {

// Throws BadSample.
std::string_view example_in(const Bytes& frame) {
  const Bytes payload = tfrecord::payload({nullptr, frame.data, frame.size});  // no shared count
  return {reinterpret_cast<const char*>(payload.data), payload.size};
}

// One feature of all rows.
struct Values {
  std::vector<int64_t> steps, counts, integers;
  std::vector<uint8_t> kinds;
  std::vector<float> floats;
  Blobs bytes;
  std::optional<Joined> joined;
};

void distribute(const example::Parsed& parsed, const Blobs& frames, std::vector<Values>& columns) {
  const std::string_view* bytes = parsed.bytes.data();
  const float* floats = parsed.floats.data();
  const int64_t* integers = parsed.integers.data();
  for (const example::Step& step : parsed.steps) {
    Values& values = columns[step.column];
    ++values.steps[step.row];
    values.kinds.push_back(static_cast<uint8_t>(step.kind));
    values.counts.push_back(static_cast<int64_t>(step.count));
    if (step.kind == example::Kind::floats) {
      values.floats.insert(values.floats.end(), floats, floats + step.count);
      floats += step.count;
    } else if (step.kind == example::Kind::integers) {
      values.integers.insert(values.integers.end(), integers, integers + step.count);
      integers += step.count;
    } else {
      for (size_t i = 0; i < step.count; ++i, ++bytes) {
        values.bytes.items.push_back({frames.items[step.row].owner,
                                      reinterpret_cast<const uint8_t*>(bytes->data()),
                                      bytes->size()});
      }
    }
  }
}

std::vector<Values> columns_of(const std::vector<example::Parsed>& parsed, const Blobs& frames,
                               size_t count) {
  std::vector<Values> columns(count);
  for (Values& values : columns) {
    values.steps.resize(frames.items.size());
    values.kinds.reserve(frames.items.size());
    values.counts.reserve(frames.items.size());
  }
  for (const example::Parsed& own : parsed) distribute(own, frames, columns);
  return columns;
}

nb::tuple as_tuple(Values&& values) {
  return nb::make_tuple(as_array(std::move(values.steps)), as_array(std::move(values.kinds)),
                        as_array(std::move(values.counts)), std::move(values.bytes),
                        as_array(std::move(values.floats)), as_array(std::move(values.integers)),
                        values.joined ? std::optional(values.joined->release()) : std::nullopt);
}

std::pair<nb::list, Faults> parse_examples(Lane& lane, const Blobs& frames,
                                           const std::vector<std::pair<nb::bytes, bool>>& wanted,
                                           bool strict, const std::vector<size_t>& to_join) {
  std::vector<example::Name> names;
  names.reserve(wanted.size());
  for (const auto& [name, is_list] : wanted)
    names.emplace_back(std::string(name.c_str(), name.size()), is_list);
  example::Parser parser(std::move(names), strict);
  const size_t rows = frames.items.size();
  size_t size = 0;
  for (const Bytes& frame : frames.items) size += frame.size;
  const size_t group = group_for(rows, size);

  std::vector<example::Parsed> parsed((rows + group - 1) / group);
  const auto parse = [&](const Group& some) {
    example::Parsed& own = parsed[some.number];
    own.steps.reserve(group * wanted.size());
    own.integers.reserve(group * wanted.size());
    own.bytes.reserve(group);
    example::Parser::Entries entries;
    some.each_row(
        [&](size_t row) { parser.parse(example_in(frames.items[row]), row, own, entries); });
  };
  std::vector<Values> columns;
  const auto collect = [&] {
    columns = columns_of(parsed, frames, wanted.size());
    parsed.clear();
    for (const size_t column : to_join) {
      Values& values = columns.at(column);
      Joined& joined = values.joined.emplace(values.bytes);
      lane.run(Phase::read, values.bytes.items.size(), [&](size_t row) { joined.fill(row); });
    }
  };
  Faults faults = run_groups(lane, rows, group, parse, collect);

  nb::list results;
  for (Values& values : columns) results.append(as_tuple(std::move(values)));
  return {std::move(results), std::move(faults)};
}

nb::list example_names(const Blobs& frames) {
  std::vector<example::Name> names;
  for (const Bytes& frame : frames.items) {
    const size_t before = names.size();
    try {
      example::list_names(example_in(frame), names);
    } catch (const BadSample&) {
      names.resize(before);
    }
  }
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  nb::list results;
  for (const auto& [name, is_list] : names)
    results.append(nb::make_tuple(nb::bytes(name.data(), name.size()), is_list));
  return results;
}

const Registration registration([](nb::module_& module) {
  module.def("parse_examples", parse_examples);
  module.def("example_names", example_names);
});

}  // namespace
}  // namespace batchfeed::bindings

// The reader of Example and SequenceExample.
#include "records/example.h"

#include "fuzz.h"

namespace batchfeed::fuzz {
namespace {

std::optional<example::Parsed> parsed_by(const example::Parser& parser, std::string_view record) {
  example::Parsed parsed;
  example::Parser::Entries entries;
  if (unless_refused([&] { return parser.parse(record, 0, parsed, entries), true; })) return parsed;
  check(parsed.steps.empty(), "a bad record adds nothing");
  return std::nullopt;
}

}  // namespace
}  // namespace batchfeed::fuzz

void batchfeed::fuzz::run(Input& input) {
  const std::string_view record(reinterpret_cast<const char*>(input.file.data), input.file.size);
  std::vector<example::Name> names;
  unless_refused([&] { return example::list_names(record, names), true; });
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  names.resize(names.size() - std::min<size_t>(names.size(), input.between(0, 1)));

  example::Parser parser(names, input.between(0, 1));
  const std::optional<example::Parsed> result = parsed_by(parser, record);
  if (!result) return;

  const example::Parsed& parsed = *result;
  size_t counts[4] = {};
  for (const example::Step& step : parsed.steps) {
    check(step.column < names.size(), "a step has a column");
    counts[static_cast<int>(step.kind)] += step.count;
  }
  check(counts[0] == 0 && counts[1] == parsed.bytes.size() && counts[2] == parsed.floats.size() &&
            counts[3] == parsed.integers.size(),
        "the steps count the values");
  for (const std::string_view value : parsed.bytes) {
    check(value.empty() || (value.begin() >= record.begin() && value.end() <= record.end()),
          "bytes lie in the record");
  }
}

// The reader of Example and SequenceExample.
#include "records/example.h"

#include <cstring>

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

bool same(const example::Parsed& a, const example::Parsed& b) {
  const auto same_step = [](const example::Step& x, const example::Step& y) {
    return x.column == y.column && x.kind == y.kind && x.count == y.count;
  };
  const auto same_bits = [](float x, float y) { return std::memcmp(&x, &y, sizeof x) == 0; };
  return std::equal(a.steps.begin(), a.steps.end(), b.steps.begin(), b.steps.end(), same_step) &&
         std::equal(a.floats.begin(), a.floats.end(), b.floats.begin(), b.floats.end(),
                    same_bits) &&
         a.bytes == b.bytes && a.integers == b.integers;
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

  std::string model(record);
  if (!model.empty()) {
    const int place = input.between(0, static_cast<int>(model.size()) - 1);
    model[place] = static_cast<char>(model[place] ^ input.between(0, 255));
  }
  unless_refused([&] { return parser.expect(model), true; });
  const std::optional<example::Parsed> again = parsed_by(parser, record);
  check(result ? again && same(*result, *again) : !again, "a model changes no result");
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

#include "geometry/polygon.h"

#include <array>
#include <cmath>
#include <cstddef>
#include <tuple>

namespace batchfeed {
namespace {

constexpr double kNoise = 1e-7;        // in pixels: far above rounding errors, far below any detail
constexpr int64_t kGrid = 5;           // pycocotools draws on a grid that is so many times finer
constexpr double kFarthest = 1 << 19;  // walking an edge takes time in proportion to its length

// Rounding must not move a vertex from the picture's edge to just beyond it.
double flushed(double place) { return std::fabs(place) < kNoise ? 0 : place; }

// Adding a half and truncating is how pycocotools rounds, also below 0.
int64_t truncated(double value) { return static_cast<int64_t>(value); }

int64_t divided_down(int64_t value) { return (value - (value < 0 ? kGrid - 1 : 0)) / kGrid; }

// The staircase around the pixels that pycocotools sets. It snaps the vertices to its grid, walks
// each edge along the longer axis from the lower end, and changes sides wherever an edge crosses
// the middle of a column of pixels.
Outline staircase(const Outline& outline) {
  const auto snapped = [](Point p) {
    const auto snap = [](double value) {
      return truncated(kGrid * std::clamp(value, -kFarthest, kFarthest) + 0.5);
    };
    return std::array{snap(p.x), snap(p.y)};
  };
  Outline stairs;
  for (size_t i = 0; i < outline.size(); ++i) {
    const auto from = snapped(outline[i]), to = snapped(outline[(i + 1) % outline.size()]);
    const int along = std::abs(to[1] - from[1]) > std::abs(to[0] - from[0]), across = 1 - along;
    const bool backward = from[along] > to[along];
    const auto low = backward ? to : from, high = backward ? from : to;
    const int64_t length = high[along] - low[along];
    if (from[0] == to[0]) continue;
    const double slope =
        static_cast<double>(high[across] - low[across]) / static_cast<double>(length);
    const auto at = [&](int64_t step) {
      step = backward ? length - step : step;
      const int64_t other =
          truncated(static_cast<double>(low[across]) + slope * static_cast<double>(step) + 0.5);
      return along ? std::pair(other, low[1] + step) : std::pair(low[0] + step, other);
    };
    auto [last_x, last_y] = at(0);
    for (int64_t step = 1; step <= length; ++step) {
      const auto [x, y] = at(step);
      const int64_t left = std::min(x, last_x), column = divided_down(left);
      if (x != last_x && left - column * kGrid == kGrid / 2) {
        const auto row = static_cast<double>(divided_down(std::min(y, last_y) + kGrid / 2));
        if (stairs.empty() || stairs.back().y != row) {
          stairs.push_back({static_cast<double>(column + (x < last_x)), row});
        } else {
          stairs.pop_back();  // the last step goes on
        }
        stairs.push_back({static_cast<double>(column + (x > last_x)), row});
      }
      last_x = x, last_y = y;
    }
  }
  return stairs;
}

// Clipping a concave outline leaves spikes without area along the window's edges.
void remove_spikes(Outline& outline) {
  const auto is_straight = [](Point a, Point b, Point c) {
    return std::fabs((b.x - a.x) * (c.y - b.y) - (b.y - a.y) * (c.x - b.x)) < kNoise;
  };
  size_t first = 0, end = 0;
  for (const Point point : outline) {
    while (end >= 2 && is_straight(outline[end - 2], outline[end - 1], point)) --end;
    outline[end++] = point;
  }
  while (end - first >= 3) {
    if (is_straight(outline[end - 2], outline[end - 1], outline[first])) {
      --end;
    } else if (is_straight(outline[end - 1], outline[first], outline[first + 1])) {
      ++first;
    } else {
      break;
    }
  }
  outline.resize(end - first < 3 ? first : end);
  outline.erase(outline.begin(), outline.begin() + static_cast<ptrdiff_t>(first));
}

// Clips to the window before the division, so that nothing beyond a horizon is ever projected.
void cut_to_window(Outline& part, const Outline& window, double turn, const double* m) {
  bool is_cut = false;
  for (size_t i = 0; i < window.size(); ++i) {
    const Point a = window[i], b = window[i + 1 < window.size() ? i + 1 : 0];
    if (std::fabs(b.x - a.x) + std::fabs(b.y - a.y) < 10 * kNoise) continue;
    const double u = turn * (a.y - b.y), v = turn * (b.x - a.x), w = -u * a.x - v * a.y;
    const double per_x = u * m[0] + v * m[3] + w * m[6], per_y = u * m[1] + v * m[4] + w * m[7];
    const double offset = u * m[2] + v * m[5] + w * m[8];
    is_cut |= clip(part, [&](Point p) { return per_x * p.x + per_y * p.y + offset; });
  }
  if (is_cut) remove_spikes(part);
}

double parts_of(const Polygon& polygon, bool as_pixels, std::vector<Outline>& parts) {
  parts.clear();
  const double window_area = signed_area(polygon.window), *m = polygon.matrix;
  if (!(std::fabs(window_area) > kNoise)) return 0;
  double whole = 0, left = 0;
  const float *next = polygon.vertices, *end = next + 2 * polygon.count;
  for (Outline part; next < end; next += next < end ? 2 : 0, part.clear()) {
    part.reserve((end - next) / 2);
    for (; next < end && std::isfinite(next[0] + next[1]); next += 2) {
      part.push_back({next[0], next[1]});
    }
    if (as_pixels) part = staircase(part);
    whole += std::fabs(signed_area(part));
    cut_to_window(part, polygon.window, window_area > 0 ? 1 : -1, m);
    left += std::fabs(signed_area(part));
    for (Point& p : part) {
      const double scale = 1 / (m[6] * p.x + m[7] * p.y + m[8]);
      p = {flushed((m[0] * p.x + m[1] * p.y + m[2]) * scale),
           flushed((m[3] * p.x + m[4] * p.y + m[5]) * scale)};
    }
    if (!part.empty()) parts.push_back(part);
  }
  return whole > 0 ? left / whole : parts.empty() ? 0 : 1;
}

// Whether a matrix is a mirror, a quarter turn or a shift by whole pixels.
bool keeps_pixels(const double* m) {
  const auto is_whole = [](double value) { return std::fabs(value - std::round(value)) < kNoise; };
  return std::all_of(m, m + 9, is_whole) && m[6] == 0 && m[7] == 0 && m[8] == 1 &&
         std::lround(std::fabs(m[0]) + std::fabs(m[1])) == 1 &&
         std::lround(std::fabs(m[3]) + std::fabs(m[4])) == 1;
}

// The first pixel whose centre is not before `place`.
int32_t pixel_from(double place) {
  constexpr double kLast = 1 << 30;
  return place > 0 ? static_cast<int32_t>(std::min(place, kLast) + (0.5 - kNoise)) : 0;
}

void add_runs(const Outline& part, std::vector<Run>& runs) {
  thread_local std::vector<uint64_t> crossings;  // the row, and below it the column
  crossings.clear();
  for (size_t i = 0; i < part.size(); ++i) {
    Point a = part[i], b = part[i + 1 < part.size() ? i + 1 : 0];
    if (a.y > b.y) std::swap(a, b);
    for (int32_t row = pixel_from(a.y), stop = pixel_from(b.y); row < stop; ++row) {
      const double share = std::max(0.0, (row + 0.5 - a.y) / (b.y - a.y));
      crossings.push_back(static_cast<uint64_t>(row) << 32 | pixel_from(a.x + (b.x - a.x) * share));
    }
  }
  std::sort(crossings.begin(), crossings.end());
  for (size_t i = 0; i + 1 < crossings.size(); i += 2) {
    if (crossings[i] == crossings[i + 1]) continue;
    runs.push_back({static_cast<int32_t>(crossings[i] >> 32), static_cast<int32_t>(crossings[i]),
                    static_cast<int32_t>(crossings[i + 1])});
  }
}

}  // namespace

double Polygon::visible(std::vector<Outline>& parts) const { return parts_of(*this, false, parts); }

void Polygon::runs(std::vector<Run>& runs) const {
  std::vector<Outline> parts;
  parts_of(*this, pixelated || keeps_pixels(matrix), parts);
  runs.clear();
  for (const Outline& part : parts) add_runs(part, runs);
  if (parts.size() > 1) {
    std::sort(runs.begin(), runs.end(), [](const Run& a, const Run& b) {
      return std::tie(a.row, a.start) < std::tie(b.row, b.start);
    });
  }
  size_t count = 0;
  for (const Run run : runs) {
    if (count > 0 && runs[count - 1].row == run.row && runs[count - 1].stop >= run.start) {
      runs[count - 1].stop = std::max(runs[count - 1].stop, run.stop);
    } else {
      runs[count++] = run;
    }
  }
  runs.resize(count);
}

// Each part is a pile of runs that overlap, one in each row: down their starts and up their stops.
void outline_runs(const Run* runs, size_t count, std::vector<float>& vertices) {
  std::vector<std::vector<Run>> piles;
  std::vector<size_t> above, here;  // the piles that end in the last row and in this one
  for (size_t i = 0, next = 0; i < count; ++i) {
    const Run& run = runs[i];
    if (i == 0 || run.row != runs[i - 1].row) {
      above.swap(here), here.clear();
      next = i > 0 && run.row == runs[i - 1].row + 1 ? 0 : above.size();
    }
    while (next < above.size() && piles[above[next]].back().stop <= run.start) ++next;
    const bool goes_on = next < above.size() && piles[above[next]].back().start < run.stop;
    here.push_back(goes_on ? above[next++] : piles.size());
    (goes_on ? piles[here.back()] : piles.emplace_back()).push_back(run);
  }
  for (const std::vector<Run>& pile : piles) {
    const size_t first = vertices.size();
    const auto side = [&](int32_t place, int32_t from, int32_t to) {
      const auto x = static_cast<float>(place);
      if (vertices.size() == first || vertices[vertices.size() - 2] != x) {
        vertices.insert(vertices.end(), {x, static_cast<float>(from), x, 0});
      }
      vertices.back() = static_cast<float>(to);
    };
    for (const Run& run : pile) side(run.start, run.row, run.row + 1);
    for (auto run = pile.rbegin(); run != pile.rend(); ++run)
      side(run->stop, run->row + 1, run->row);
    vertices.insert(vertices.end(), {NAN, NAN});
  }
}

}  // namespace batchfeed

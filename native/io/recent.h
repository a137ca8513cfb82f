// A process-wide store of the things that were used last.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace batchfeed {

// Values live on while someone holds them, also after the store has dropped them.
template <class T>
class Recent {
 public:
  using Key = std::pair<uint64_t, int64_t>;  // an owner, and a number of its choice
  using Value = std::shared_ptr<const T>;

  // The one store of T. It is never destroyed, as threads may use it while the process exits.
  static Recent& shared() {
    static Recent* const store = [] {
      // A child of a fork must not inherit the lock from a thread that it does not have.
      const auto unlock = [] { mutex_.unlock(); };
      pthread_atfork([] { mutex_.lock(); }, unlock, unlock);
      return new Recent;
    }();
    return *store;
  }

  Value find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Adds a value, and drops the oldest until all cost no more than `budget`.
  void keep(const Key& key, const Value& value, size_t cost, size_t budget) {
    Entries dropped;  // destroyed after the lock is released
    const std::lock_guard lock(mutex_);
    if (places_.count(key) != 0) return;
    entries_.push_front({key, value, cost});
    places_[key] = entries_.begin();
    for (cost_ += cost; cost_ > budget;) drop(places_.find(entries_.back().key), dropped);
  }

  void forget(uint64_t owner) {
    Entries dropped;
    const std::lock_guard lock(mutex_);
    auto place = places_.lower_bound({owner, 0});
    while (place != places_.end() && place->first.first == owner) place = drop(place, dropped);
  }

 private:
  struct Entry {
    Key key;
    Value value;
    size_t cost;
  };
  using Entries = std::list<Entry>;
  using Places = std::map<Key, typename Entries::iterator>;

  typename Places::iterator drop(typename Places::iterator place, Entries& dropped) {
    cost_ -= place->second->cost;
    dropped.splice(dropped.end(), entries_, place->second);
    return places_.erase(place);
  }

  static inline std::mutex mutex_;
  Entries entries_;  // newest first
  Places places_;
  size_t cost_ = 0;
};

}  // namespace batchfeed

#pragma once

#include <optional>

#include "base/descriptor.hpp"
#include "verbs/mappings.hpp"

namespace verbline::verbs {

// The kernel's reports of unmapped memory, through a userfaultfd that handles no faults. They cover
// every way to unmap but shmdt(). Each comes when the pages have gone, and the thread that unmapped
// them waits until it is taken.
class UnmapEvents {
 public:
  // Reports nothing.
  UnmapEvents() = default;
  // The same, with errno set, where the kernel or a sandbox refuses.
  static UnmapEvents open();

  explicit operator bool() const { return static_cast<bool>(descriptor_); }

  // Asks for reports on a whole mapping, for as long as it lasts. A part would split it in two, and
  // the program could no longer move it with mremap().
  bool subscribe(AddressRange mapping) const;
  // Blocks until there is a report. False if the program has closed our descriptor.
  bool wait() const;
  std::optional<AddressRange> take() const;
  // Waits a short while for the reports on all that has been unmapped so far to be taken.
  void wait_until_taken() const;

 private:
  Descriptor descriptor_;
};

}  // namespace verbline::verbs

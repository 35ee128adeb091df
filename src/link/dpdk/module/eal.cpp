#include "link/dpdk/module/eal.hpp"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <sys/resource.h>

#include <cerrno>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "link/dpdk/module/messages.hpp"

namespace verbline::dpdk {
namespace {

const char* remedy_for(int error_number) {
  switch (error_number) {
    case EACCES: return "reserve huge pages that this user may use, or add --no-huge to --dpdk";
    case ENOMEM: return "reserve more huge pages, or ask for less with -m in --dpdk";
    default: return "correct --dpdk (VERBLINE_LOG=debug shows all that DPDK said)";
  }
}

// Returns an error number, or zero.
int initialise(const std::vector<std::string>& arguments) {
  // The EAL keeps pointers into its arguments.
  static auto& words = *new std::vector<std::string>{program_invocation_short_name};
  static auto& pointers = *new std::vector<char*>;
  words.insert(words.end(), arguments.begin(), arguments.end());
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  rlimit open_files{};
  getrlimit(RLIMIT_NOFILE, &open_files);
  const int parsed = rte_eal_init(static_cast<int>(words.size()), pointers.data());
  const int error = rte_errno;
  setrlimit(RLIMIT_NOFILE, &open_files);
  if (parsed >= 0) return 0;
  return error != 0 ? error : EINVAL;
}

}  // namespace

void start_eal(const PortPlan& plan) {
  static const Failure* failure = nullptr;
  if (failure != nullptr) throw Failure(*failure);
  if (rte_lcore_count() > 0) return;
  if (plan.devices.empty() && !plan.probes_bus) {
    throw Failure(ENODEV,
                  "the DPDK link has no port; name one, as in --dpdk '-a 0000:3b:00.0' or "
                  "--dpdk '--vdev=net_af_packet,iface=NAME' (VERBLINE_DPDK)");
  }

  take_over_dpdk_log();
  const int error = initialise(plan.eal_arguments);
  const std::string cause = Messages::take_cause(error);
  if (error == 0) return;
  failure = new Failure(error < RTE_MIN_ERRNO ? error : ENODEV, "DPDK did not start ({}); {}",
                        cause, remedy_for(error));
  throw Failure(*failure);
}

}  // namespace verbline::dpdk

#pragma once

#include <string>

#include "tools/json.hpp"

// Each takes the array of process reports that `verbline stat --json` prints.
namespace verbline::tools::stat {

// Beside each "counters" object in a process's report, puts "rates": how much each counter has
// grown a second since `earlier`, which is null for a process that was not there.
void add_rates(Json& process, const Json& earlier, double seconds);

// Unless `everything`, only the busiest queue pairs, peers and paths.
std::string as_text(const Json& processes, bool everything);

std::string as_prometheus(const Json& processes);

}  // namespace verbline::tools::stat

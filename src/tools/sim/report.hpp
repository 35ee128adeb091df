#pragma once

#include <string>

#include "sim/simulation.hpp"

// What `verbline sim` prints.
namespace verbline::tools {

const char* name_of(sim::Pattern pattern);

std::string simulation_text(const sim::Scenario& scenario, const sim::Result& result);
std::string simulation_json(const sim::Scenario& scenario, const sim::Result& result);

}  // namespace verbline::tools

#pragma once

#include "tools/command.hpp"

// One function and one file for each subcommand; main.cpp lists them.
namespace verbline::tools {

void declare_run(Command program);

// Adds an option for each setting. Each is checked and put in the environment, where the soft
// device of this process or of a child finds it.
void declare_settings(Command command);

}  // namespace verbline::tools

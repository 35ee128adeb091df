#pragma once

#include <functional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace verbline::tools {

inline constexpr int failure_status = 1;
inline constexpr int usage_status = 2;

// Prints "verbline: LINE" on stderr, and returns `status`.
int complain(int status, const std::string& line);

// Declares one command and its arguments. It keeps CLI11, which is slow to compile, in one file.
// What the arguments are stored in must outlive the declaring function: let the action own it.
class Command {
 public:
  // Takes an argument's text. Throws Failure to refuse it.
  using Parser = std::function<void(const std::string&)>;
  // Returns the exit status. A Failure is printed as one line, with status 1.
  using Action = std::function<int()>;

  // Declares the program with `declare`, parses the arguments and runs the chosen action. A usage
  // error is one line, with status 2.
  static int main(int argc, char** argv, const std::function<void(Command)>& declare);

  Command subcommand(const std::string& name, const std::string& description);
  // Declares more only if this command is chosen, so that the others start no slower for it.
  void when_chosen(std::function<void(Command)> declare);
  void action(Action run);
  // Text below the options in --help.
  void footer(const std::string& text);
  // The heading in --help of the options declared after this call.
  void group(const std::string& heading);

  // `names` is like "-s,--size", and `value_name` like "BYTES". The last use of an option wins.
  void flag(const std::string& names, const std::string& help, bool& set);
  void option(const std::string& names, const std::string& value_name, const std::string& help,
              Parser parse);
  // `name` is like "--size".
  bool has_option(const std::string& name) const;
  // An optional positional argument.
  void positional(const std::string& name, const std::string& help, Parser parse);
  // Everything from the first positional argument or "--" on, untouched.
  void trailing(const std::string& name, const std::string& help, std::vector<std::string>& words);

 private:
  Command(CLI::App& app, Action& chosen) : app_(&app), chosen_(&chosen) {}

  CLI::App* app_;
  Action* chosen_;
};

}  // namespace verbline::tools

#include "tools/command.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdio>
#include <exception>
#include <utility>

#include "base/failure.hpp"

namespace verbline::tools {
namespace {

// "verbline perf write-bw", as far as the arguments got.
std::string path_of(const CLI::App& app) {
  const auto chosen = app.get_subcommands();
  return app.get_name() + (chosen.empty() ? "" : " " + path_of(*chosen.front()));
}

// CLI11 reads "[a,b]" and "{}" as lists, so such words travel through it behind this mark.
constexpr char shield = '\x01';

// In reverse, as CLI11 takes them.
std::vector<std::string> shielded_arguments(int argc, char** argv) {
  std::vector<std::string> words;
  for (int i = argc - 1; i > 0; --i) {
    const char first = argv[i][0];
    words.emplace_back(argv[i]);
    if (first == '[' || first == '{' || first == shield) words.back().insert(0, 1, shield);
  }
  return words;
}

std::string unshielded(const std::string& word) { return word.substr(word.starts_with(shield)); }

Command::Parser naming_failures(const std::string& names, Command::Parser parse) {
  return [name = names.substr(names.rfind(',') + 1), parse = std::move(parse)](const auto& text) {
    try {
      parse(unshielded(text));
    } catch (const Failure& failure) {
      throw Failure(failure.error_number(), "{}: {}", name, failure.what());
    }
  };
}

}  // namespace

int complain(int status, const std::string& line) {
  std::fprintf(stderr, "verbline: %s\n", line.c_str());
  return status;
}

int Command::main(int argc, char** argv, const std::function<void(Command)>& declare) {
  CLI::App app{VERBLINE_DESCRIPTION, "verbline"};
  app.set_version_flag("--version", "verbline " VERBLINE_VERSION);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.get_formatter()->column_width(32);
  Action chosen;
  declare(Command(app, chosen));
  try {
    app.parse(shielded_arguments(argc, argv));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return complain(usage_status, fmt::format("{}; see '{} --help'", error.what(), path_of(app)));
  } catch (const std::exception& error) {
    return complain(usage_status, error.what());
  }
  if (!chosen) {
    std::fputs(app.help().c_str(), stderr);
    return usage_status;
  }
  try {
    return chosen();
  } catch (const std::exception& error) {
    return complain(failure_status, error.what());
  }
}

Command Command::subcommand(const std::string& name, const std::string& description) {
  app_->require_subcommand(0, 1);
  return {*app_->add_subcommand(name, description), *chosen_};
}

void Command::when_chosen(std::function<void(Command)> declare) {
  app_->preparse_callback(
      [self = *this, declare = std::move(declare)](std::size_t) { declare(self); });
}

void Command::action(Action run) {
  // The innermost command's callback comes first.
  app_->callback([chosen = chosen_, run = std::move(run)] {
    if (!*chosen) *chosen = run;
  });
}

void Command::footer(const std::string& text) { app_->footer(text); }

void Command::group(const std::string& heading) { app_->option_defaults()->group(heading); }

void Command::flag(const std::string& names, const std::string& help, bool& set) {
  app_->add_flag_callback(names, [&set] { set = true; }, help);
}

void Command::option(const std::string& names, const std::string& value_name,
                     const std::string& help, Parser parse) {
  app_->add_option_function<std::string>(names, naming_failures(names, std::move(parse)), help)
      ->type_name(value_name);
}

bool Command::has_option(const std::string& name) const {
  return app_->get_option_no_throw(name) != nullptr;
}

void Command::positional(const std::string& name, const std::string& help, Parser parse) {
  option(name, "", help, std::move(parse));
}

void Command::trailing(const std::string& name, const std::string& help,
                       std::vector<std::string>& words) {
  const auto keep = [&words](const CLI::results_t& given) {
    for (const auto& word : given) words.push_back(unshielded(word));
    return true;
  };
  app_->positionals_at_end();
  app_->add_option(name, keep, help)
      ->expected(1, CLI::detail::expected_max_vector_size)
      ->allow_extra_args()
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

}  // namespace verbline::tools

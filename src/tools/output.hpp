#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

// What the commands print.
namespace verbline::tools {

// Writes to stdout at once, so that a pipe sees it. Throws Failure if it cannot.
void print(std::string_view text);

// With each control character as '?', so that another's text cannot steer the terminal.
std::string printable(std::string_view text);

// Columns as wide as their contents.
class Table {
 public:
  // A heading that starts with '<' is aligned left, and the others right.
  Table(std::initializer_list<std::string_view> headings);

  void add(std::vector<std::string> row);
  bool empty() const { return rows_.size() == 1; }
  std::string text(std::string_view indent) const;

 private:
  std::vector<bool> left_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace verbline::tools

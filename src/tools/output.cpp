#include "tools/output.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/failure.hpp"

namespace verbline::tools {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Failure(errno, "cannot write the output: {}; check where it goes", std::strerror(errno));
  }
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(
      result, [](unsigned char byte) { return byte < ' ' || byte == 127; }, '?');
  return result;
}

Table::Table(std::initializer_list<std::string_view> headings) : rows_(1) {
  for (const std::string_view heading : headings) {
    left_.push_back(heading.starts_with('<'));
    rows_[0].emplace_back(heading.substr(left_.back() ? 1 : 0));
  }
}

void Table::add(std::vector<std::string> row) {
  row.resize(left_.size());
  rows_.push_back(std::move(row));
}

std::string Table::text(std::string_view indent) const {
  std::vector<std::size_t> widths(left_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line(indent);
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += (left_[i] ? row[i] + padding : padding + row[i]) + "  ";
    }
    text += printable(line.substr(0, line.find_last_not_of(' ') + 1)) + '\n';
  }
  return text;
}

}  // namespace verbline::tools

#include "sim/ptx/parse/module.h"

#include <charconv>

#include "sim/machine/text.h"

namespace kernelproof::sim::ptx {
namespace {

void parse_header(Lexer& lexer, Module& module) {
  lexer.expect(".version");
  lexer.literal();
  lexer.expect(".target");
  do {
    const std::string_view word = lexer.name();
    if (word.substr(0, 3) == "sm_") std::from_chars(word.begin() + 3, word.end(), module.target);
  } while (lexer.accept(","));
  const uint32_t line = lexer.peek().line;
  lexer.expect(".address_size");
  if (lexer.count() != 64) unsupported(line, "any address size but 64");
}

std::vector<Variable> parse_parameters(Lexer& lexer) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(") || lexer.accept(")")) return parameters;
  do parameters.push_back(parse_parameter(lexer));
  while (lexer.accept(","));
  lexer.expect(")");
  return parameters;
}

Dim3 parse_dimensions(Lexer& lexer) {
  Dim3 size{lexer.count()};
  if (lexer.accept(",")) size.y = lexer.count();
  if (lexer.accept(",")) size.z = lexer.count();
  return size;
}

Function parse_function(Lexer& lexer) {
  Function function;
  function.is_kernel = lexer.take().text == ".entry";
  if (!function.is_kernel) function.results = parse_parameters(lexer);
  function.name = lexer.name();
  function.parameters = parse_parameters(lexer);
  while (lexer.peek().kind == Token::Directive) {
    const Token directive = lexer.take();
    if (directive.text == ".maxntid") {
      function.max_threads = std::min(function.max_threads, parse_dimensions(lexer).volume());
    } else if (directive.text == ".reqntid") {
      function.required_block = parse_dimensions(lexer);
    } else if (directive.text == ".reqnctapercluster") {
      function.required_cluster = parse_dimensions(lexer);
    } else if (directive.text == ".minnctapersm" || directive.text == ".maxnreg" ||
               directive.text == ".maxclusterrank") {
      lexer.count();  // advice to the register allocator
    } else if (directive.text == ".pragma") {
      lexer.skip_past(";");
    } else if (directive.text != ".noreturn" && directive.text != ".explicitcluster") {
      function.lacking = directive;
      while (lexer.peek().kind == Token::Number || lexer.peek().text == ",") lexer.take();
    }
  }
  function.line = lexer.peek().line;
  if (!lexer.accept(";")) function.body = lexer.braced();
  return function;
}

// Another module's weak function is the same one. Its local names are not kept apart.
void require_same(bool same, bool weak, std::string_view name, uint32_t line) {
  if (!same && !weak) unsupported(line, text({"linking modules that each define `", name, "`"}));
}

void add_variable(Module& module, Variable variable, bool weak) {
  const auto [entry, is_new] = module.variables.emplace(variable.name, variable);
  if (is_new || variable.external) return;
  if (entry->second.external) return void(entry->second = std::move(variable));
  const Variable& first = entry->second;
  require_same(
      first.bytes == variable.bytes && !first.initial.empty() && first.initial == variable.initial,
      weak, variable.name, variable.line);
}

void add_function(Module& module, Function function, bool weak) {
  const auto [entry, is_new] =
      module.function_index.emplace(function.name, module.functions.size());
  if (is_new) return module.functions.push_back(std::move(function));
  if (function.body.empty()) return;
  if (const Function& first = module.functions[entry->second]; !first.body.empty()) {
    if (first.first_file == function.first_file) {
      malformed(function.line, text({"`", function.name, "` is defined twice"}));
    }
    return require_same(first.body == function.body, weak, function.name, function.line);
  }
  module.functions[entry->second] = std::move(function);
}

void parse_file(Lexer& lexer, Module& module, uint32_t first_file) {
  const uint32_t index = first_file + lexer.count();
  if (lexer.peek().kind != Token::String) lexer.fail("a file name");
  std::string& path = module.files[index];
  while (lexer.peek().kind == Token::String) {
    const std::string_view quoted = lexer.take().text;
    path += text({path.empty() ? "" : "/", quoted.substr(1, quoted.size() - 2)});
  }
  while (lexer.accept(",")) lexer.literal();  // its time stamp and size
}

}  // namespace

Module::Module(const Code& code) : source(code.ptx), files(code.files), locations(code.locations) {
  constexpr uint32_t kFilesOfOneModule = 1 << 20;
  uint32_t first_file = 0;
  Lexer lexer(source);
  parse_header(lexer, *this);
  while (lexer.peek().kind != Token::End) {
    const bool external = lexer.accept(".extern");
    const bool weak = !external && !lexer.accept(".visible") &&
                      (lexer.accept(".weak") || lexer.accept(".common"));

    const std::optional<Space> space = peek_space(lexer);
    if (lexer.peek().text == ".entry" || lexer.peek().text == ".func") {
      Function function = parse_function(lexer);
      function.first_file = first_file;
      add_function(*this, std::move(function), weak);
    } else if (lexer.peek().text == ".version") {
      parse_header(lexer, *this);
      first_file += kFilesOfOneModule;
    } else if (space == Space::Global || space == Space::Const || space == Space::Shared) {
      for (Variable& variable : parse_supported_variables(lexer)) {
        variable.external = external;
        add_variable(*this, std::move(variable), weak);
      }
    } else if (lexer.accept(".file")) {
      parse_file(lexer, *this, first_file);
    } else if (lexer.accept(".section")) {
      lexer.take();
      lexer.braced();  // debugging information
    } else if (lexer.accept(".pragma")) {
      lexer.skip_past(";");
    } else if (lexer.accept(".alias")) {
      const std::string_view alias = lexer.name();
      lexer.expect(",");
      if (!function_index.count(lexer.peek().text)) lexer.fail("a function");
      function_index[alias] = function_index.at(lexer.name());
      lexer.expect(";");
    } else {
      lexer.fail("a function or a variable");
    }
  }
}

}  // namespace kernelproof::sim::ptx

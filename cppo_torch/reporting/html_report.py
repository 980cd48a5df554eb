"""The report as one HTML file, with no scripts and no external resources."""

import base64

from jinja2 import Environment

from cppo_torch.reporting.charts import Chart
from cppo_torch.reporting.formats import BoldText, Table, format_cell

TEMPLATE = """\
{% macro render_table(table) %}
<h2>{{ table.title }}</h2><p>{{ table.note }}</p>
<div class="wide"><table>
<thead><tr>{% for value in table.header %}<th>{{ value | format_cell }}</th>{% endfor %}</tr></thead>
<tbody>
{% for row in table.rows %}
<tr>{% for value in row %}
<td>{% if value is bold %}<strong>{{ value | format_cell }}</strong>{% else %}{{ value | format_cell }}{% endif %}</td>
{%- endfor %}</tr>
{% endfor %}
</tbody></table></div>
{% endmacro %}
<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{{ title | format_cell }}</title>
<meta name="viewport" content="width=device-width"><style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1400px; margin: 2em auto; padding: 0 1em; color: #1c2127 }
h2 { margin: 1.6em 0 0 } p { margin: .2em 0 .7em; color: #59636e } img { max-width: 100% } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } th { border-bottom: 2px solid #1c2127 }
th, td { padding: .25em .7em; text-align: left; white-space: nowrap } tbody tr:nth-child(even) { background: #f3f5f7 }
</style></head>
<body><h1>{{ title | format_cell }}</h1>
{% for table in summary_tables %}{{ render_table(table) }}{% endfor %}
{% for chart in charts %}
<h2>{{ chart.title }}</h2><p>{{ chart.note }}</p>
<img alt="{{ chart.title }}" src="data:image/svg+xml;base64,{{ chart.svg | encode_base64 }}">
{% endfor %}
{{ render_table(runs_table) }}
</body></html>
"""


def render_page(title: str, summary_tables: list[Table], charts: list[Chart], runs_table: Table) -> str:
    environment = Environment(autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(format_cell=format_cell, encode_base64=lambda data: base64.b64encode(data).decode())
    environment.tests["bold"] = lambda value: isinstance(value, BoldText)
    template = environment.from_string(TEMPLATE)
    return template.render(title=title, summary_tables=summary_tables, charts=charts, runs_table=runs_table)

"""The flags that name the columns of a caption file or a predictions file."""

import cloup

column_options = (
    cloup.option(
        "--image-column",
        metavar="NAME",
        help="The caption file's column of image names. Not needed if the column has a common "
        "name, such as image.",
    ),
    cloup.option(
        "--caption-column",
        metavar="NAME",
        multiple=True,
        help="The caption file's column of captions. Repeat the flag for several columns.",
    ),
    cloup.option("--split-column", metavar="NAME", help="The column that says train, val or test."),
)
prediction_column_option = cloup.option(
    "--prediction-column",
    metavar="NAME",
    help="The column of a predictions file that holds the model's captions.",
)
